import { expect, test } from 'vitest';
import { jobEnvironment } from '../../src/environment.js';
import { hookLibrary } from '../../src/paths.js';

const ASYNC = 'backend:cudaMallocAsync';
const added = (base: object, options = {}) => jobEnvironment({ socket: '/s', ...options }, { ...base });
const pytorch = (base: object) => Object.entries(added(base)).filter(([name]) => name.startsWith('PYTORCH'));

test.each([
  [{}, [['PYTORCH_CUDA_ALLOC_CONF', ASYNC]]],
  [{ PYTORCH_ALLOC_CONF: 'max_split_size_mb:64,' }, [['PYTORCH_ALLOC_CONF', `max_split_size_mb:64,${ASYNC}`]]],
  [{ PYTORCH_CUDA_ALLOC_CONF: '', PYTORCH_ALLOC_CONF: 'backend:native' }, [['PYTORCH_CUDA_ALLOC_CONF', ASYNC]]],
  [{ PYTORCH_HIP_ALLOC_CONF: 'a:1, backend : native' }, []],
  [{ PYTORCH_ALLOC_CONF: 'expandable_segments:True' }, []],
])("PyTorch's settings %j are merged, never shadowed", (base, expected) => {
  expect(pytorch(base)).toEqual(expected);
});

test("the user's other settings win", () => {
  const variables = added({ XLA_PYTHON_CLIENT_ALLOCATOR: 'platform', LD_PRELOAD: `a.so ${hookLibrary}:b.so` });
  expect(variables).not.toHaveProperty('XLA_PYTHON_CLIENT_ALLOCATOR');
  expect(variables).toMatchObject({ TF_GPU_ALLOCATOR: 'cuda_malloc_async', LD_PRELOAD: `a.so:b.so:${hookLibrary}` });
});

const HEAP = '--xla_multiheap_size_constraint_per_heap';
const GRAPHS = '--xla_gpu_enable_command_buffer';
test.each([
  [{}, { gpuMemory: 6400 }, [`${HEAP}=100 ${GRAPHS}=`, '2']],
  [
    { XLA_FLAGS: ' --a=1 ', TF_CPP_MIN_LOG_LEVEL: '0' },
    { gpuMemory: 2 ** 40 },
    [`--a=1 ${HEAP}=2147483647 ${GRAPHS}=`, '0'],
  ],
  [{ XLA_FLAGS: `${HEAP}=-1` }, { gpuMemory: 6400 }, [`${HEAP}=-1 ${GRAPHS}=`, '2']],
  [{ XLA_FLAGS: `${GRAPHS}=FUSION` }, { gpuMemory: 6400 }, [`${GRAPHS}=FUSION ${HEAP}=100`, '2']],
  [{ XLA_FLAGS: '/etc/flags' }, { gpuMemory: 6400 }, []],
  [{}, { gpuMemory: 6400, allocator: 'keep' }, []],
  [{}, {}, []],
])('XLA, given %j and %j, is told %j', (base, options, expected) => {
  const { XLA_FLAGS, TF_CPP_MIN_LOG_LEVEL } = added(base, options);
  expect([XLA_FLAGS, TF_CPP_MIN_LOG_LEVEL].filter(Boolean)).toEqual(expected);
});

test('--allocator keep adds only LD_PRELOAD and HUVM_* variables', () => {
  expect(added({}, { allocator: 'keep', job: 'j', hostMemory: 0, loopbackPeer: [1, 2], donorGpus: [] })).toEqual({
    LD_PRELOAD: hookLibrary,
    HUVM_SOCKET: '/s',
    HUVM_JOB: 'j',
    HUVM_HOST_MEMORY: '0',
    HUVM_LOOPBACK_PEER: '1,2',
  });
});

test('each option has its variable, and a switch that is off has none', () => {
  expect(added({}, { mode: 'check', weight: 2.5, writeThrough: true, blockThreshold: 4096 })).toMatchObject({
    HUVM_MODE: 'check',
    HUVM_WEIGHT: '2.5',
    HUVM_WRITE_THROUGH: '1',
    HUVM_BLOCK_THRESHOLD: '4096',
  });
  expect(added({}, { writeThrough: false })).not.toHaveProperty('HUVM_WRITE_THROUGH');
});
