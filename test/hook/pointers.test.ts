// Kernels that reach a block through a pointer in memory, on a budget of 32 MiB.
import { describe, expect, test } from 'vitest';
import { boot } from '../emulator/machine.js';
import { hooked, MACHINE, standIn } from './support.js';

/** Stamps a block, gets its address into a table in the way that `way` says, and later has a kernel follow that. */
function chase(gpu, { way, pushesOut = true, known = false, syncs = false }) {
  const { use, cu, get, alloc, mapped, device, words, replayKernel, MiB } = gpu;
  use();
  const [plain, publish] = [replayKernel(), replayKernel('huvm_replay_publish')];
  const follow = replayKernel(way === 'collective' ? 'ncclDevKernel_huvm_replay_indirect' : 'huvm_replay_indirect');
  const [block, bytes] = [alloc(4 * MiB), 4 * MiB];
  const others = Array.from({ length: 12 }, () => alloc(bytes));
  const useOthers = () => others.forEach((other) => plain.launch(0, 0, [other, bytes, 0, 9]));
  plain.launch(0, 0, [block, bytes, 0, 1]);
  useOthers();
  if (known) follow.launch(0, 0);
  plain.launch(0, 0, [block, bytes, 1, 1]);

  let table = way === 'module variable' ? mapped(2 * MiB, device(0)) : alloc(64);
  if (way === 'kernel') publish.launch(0, 0, [table, 0, 0, 0], [block, 0, 0, 0]);
  else if (way === 'any copy') cu.MemcpyAsync(table, words(block), 8, 0);
  else if (way === 'collective') cu.Memcpy((table = get.MemHostAlloc(8, 4)), words(block), 8);
  else if (way === 'large upload')
    cu.MemcpyHtoD_v2((table = alloc(MiB)), new BigUint64Array(MiB / 8).fill(BigInt(block)), MiB);
  else if (way !== 'graph') cu.MemcpyHtoD_v2(table, words(block), 8);
  if (way === 'copied table') {
    const source = table;
    cu.MemcpyDtoD_v2((table = alloc(64)), source, 8);
  }
  if (syncs) cu.CtxSynchronize();
  if (pushesOut) useOthers();
  if (way === 'graph') {
    const [on, source] = [gpu.stream(), get.MemHostAlloc(8, 0)];
    const graph = gpu.capture(on, () => {
      cu.MemcpyAsync(table, source, 8, on);
      follow.launch(on, 0, [table, bytes, 1, 1]);
    });
    const exec = gpu.instantiate(graph);
    cu.Memcpy(source, words(block), 8);
    cu.GraphLaunch(exec, 0);
    useOthers();
  }
  for (let stamp = 1; stamp < 20; stamp++) follow.launch(0, 0, [table, bytes, stamp, stamp + 1]);
  cu.CtxSynchronize();
  return follow.mismatches();
}

const start = (mode: string, input: object) => boot(MACHINE).start(chase, { env: hooked({ HUVM_MODE: mode }), input });

describe.each(['paged', 'check'])('in mode %s', (mode) => {
  test.each(['upload', 'any copy', 'copied table', 'module variable', 'collective', 'graph', 'large upload'])(
    '%s is seen through',
    async (way) => {
      expect(await start(mode, { way }).next()).toBe(0);
    },
  );
});

test('a table that a kernel has just built serves for as long as it is in use', async () => {
  expect(await start('check', { way: 'kernel', pushesOut: false }).next()).toBe(0);
});

test('a pointer that a kernel wrote long before is right in place', async () => {
  expect(await start('in-place', { way: 'kernel' }).next()).toBe(0);
});

test.each([
  ['paged', false],
  ['check', true],
])('mode %s names the kernel that follows such a pointer (known from before: %s)', async (mode, known) => {
  const job = start(mode, { way: 'kernel', known });
  expect(await job.stderr).toMatch(/stopping the job: huvm_replay_indirect used memory .*--mode in-place/);
  expect((await job.ended)[0]).toBe(70);
});

test('each kind of graph has a trial of its own', async () => {
  const job = boot(MACHINE).start(
    ({ use, cu, alloc, stream, capture, instantiate, replayKernel, MiB }) => {
      use();
      const [plain, publish, follow] = ['', '_publish', '_indirect'].map((end) => replayKernel(`huvm_replay${end}`));
      const [on, table, blocks] = [stream(), alloc(8), Array.from({ length: 12 }, () => alloc(4 * MiB))];
      const inGraph = (body) => cu.GraphLaunch(instantiate(capture(on, body)), on);
      publish.launch(on, 0, [table, 0, 0, 0], [blocks[0], 0, 0, 0]);
      for (const block of blocks) inGraph(() => plain.launch(on, 0, [block, 4 * MiB, 0, 1]));
      inGraph(() => follow.launch(on, 0, [table, 4 * MiB, 1, 2]));
    },
    { env: hooked() },
  );
  expect(await job.stderr).toMatch(/stopping the job: graph used memory/);
});

test('a job that pages only because its card is crowded has what left unmapped', async () => {
  const machine = boot(MACHINE);
  await machine.start(({ use, alloc, tell, pause, MiB }) => (use(), alloc(192 * MiB), tell(), pause())).next();
  const job = machine.start(chase, { env: hooked({ HUVM_GPU_MEMORY: '64m' }), input: { way: 'kernel', syncs: true } });
  expect(await job.stderr).toMatch(/it is not mapped[^]*returned 700/);
});

test('the risk that the README states: a kernel that has passed its trial follows such a pointer', async () => {
  const job = start('paged', { way: 'kernel', known: true });
  expect(await job.next()).toBeGreaterThan(0);
});

test('four ranks whose collectives hide their addresses', async () => {
  const machine = boot({ ...MACHINE, gpus: [{ count: 4, memory: '256m' }] });
  const rank = (gpu: number) =>
    machine.run(chase, { env: hooked({ CUDA_VISIBLE_DEVICES: String(gpu) }), input: { way: 'collective' } });
  expect(await Promise.all([0, 1, 2, 3].map(rank))).toEqual([0, 0, 0, 0]);
});

test.each([
  ['_Z20huvm_replay_indirectlPPf', 0],
  ['_Z20huvm_replay_indirectPKPKf', 0],
  ['_Z20huvm_replay_indirectIFvPPfEEvS0_', 70],
])('a table in a large workspace is seen if the kernel is declared to take one: %s', async (input, status) => {
  const job = boot(MACHINE).start(
    ({ use, cu, alloc, replayKernel, MiB }, name) => {
      use();
      const [plain, publish, follow] = ['huvm_replay', 'huvm_replay_publish', name].map(replayKernel);
      const [workspace, block, ...others] = Array.from({ length: 12 }, () => alloc(4 * MiB));
      for (const address of [...others, block]) plain.launch(0, 0, [address, 4 * MiB, 0, 1]);
      publish.launch(0, 0, [workspace, 0, 0, 0], [block, 0, 0, 0]);
      for (let turn = 0; turn < 20; turn++) plain.launch(0, 0, [others[turn % 2], 4 * MiB, 1, 1]);
      follow.launch(0, 0, [workspace, 4 * MiB, 1, 2]);
      cu.CtxSynchronize();
      process.exitCode = follow.mismatches();
    },
    { env: hooked(), input },
  );
  expect((await job.ended)[0]).toBe(status);
});

test.each([
  ['_ZN2at6native19huvm_replay_publishEPf', 'huvm_replay_indirect', 0],
  ['huvm_replay_publish', '_ZN2at6native20huvm_replay_indirectEPPf', 0],
  ['huvm_replay_publish', '_ZN2at6native20huvm_replay_indirectEPf', 70],
])("PyTorch's own kernels may build a table, but use one only if they declare it: %s, %s", async (a, b, status) => {
  const job = boot(MACHINE).start(
    ({ use, cu, alloc, replayKernel, MiB }, names) => {
      use();
      const [publish, follow] = names.map(replayKernel);
      const [table, block] = [alloc(8), alloc(4 * MiB)];
      publish.launch(0, 0, [table, 0, 0, 0], [block, 0, 0, 0]);
      follow.launch(0, 0, [table, 4 * MiB, 0, 1]);
      cu.CtxSynchronize();
    },
    { env: hooked({ HUVM_MODE: 'check' }), input: [a, b] },
  );
  expect((await job.ended)[0]).toBe(status);
});

test('a table in pinned host memory is read at each launch', async () => {
  const wrong = await boot(MACHINE).run(
    ({ use, cu, alloc, words, replayKernel, MiB }) => {
      use();
      const [plain, follow] = [replayKernel(), replayKernel('huvm_replay_indirect')];
      const blocks = Array.from({ length: 12 }, () => alloc(4 * MiB));
      blocks.forEach((block, at) => plain.launch(0, 0, [block, 4 * MiB, 0, at + 1]));
      blocks.forEach((block, at) => {
        // The kernel's first parameter, where it counts mismatches, is the one that points into pinned memory.
        cu.Memcpy(follow.errors + 8, words(block), 8);
        follow.launch(0, 0, [follow.errors + 8, 4 * MiB, at + 1, 99]);
        cu.CtxSynchronize();
      });
      return follow.mismatches();
    },
    { env: hooked() },
  );
  expect(wrong).toBe(0);
});

test('a call that the hook does not know names every block, and the job is told once', async () => {
  const job = boot(MACHINE).start(
    ({ use, cu, alloc, stream, replayKernel, MiB }) => {
      use();
      const [kernel, on] = [replayKernel(), stream()];
      const blocks = Array.from({ length: 12 }, () => alloc(4 * MiB));
      blocks.forEach((block, at) => kernel.launch(on, 0, [block, 4 * MiB, 0, at + 1]));
      blocks.forEach((block, at) => kernel.launchMultiDevice(on, 0, [block, 4 * MiB, at + 1, at + 21]));
      blocks.forEach((block, at) => kernel.launch(on, 0, [block, 4 * MiB, at + 21, 1]));
      cu.CtxSynchronize();
      return kernel.mismatches();
    },
    { env: hooked({ HUVM_QUIET: '1' }) },
  );
  expect(await job.next()).toBe(0);
  expect(await job.stderr).toMatch(
    /^huvm: cuLaunchCooperativeKernelMultiDevice is a call that huvm does not know.*\n$/,
  );
});

test('a lower block threshold pages small allocations too', async () => {
  const daemon = await standIn();
  const wrong = await boot(MACHINE).run(
    ({ use, cu, alloc, replayKernel }) => {
      use();
      const { launch, mismatches } = replayKernel();
      const small = Array.from({ length: 300 }, () => alloc(5000));
      for (const pass of [0, 1]) small.forEach((address, at) => launch(0, 0, [address, 5000, pass * (at + 1), at + 1]));
      cu.CtxSynchronize();
      return mismatches();
    },
    { env: hooked({ ...daemon.env, HUVM_BLOCK_THRESHOLD: '4k' }) },
  );
  expect(wrong).toBe(0);
  expect((await daemon.heard()).stats.at(-1)!.faults).toBeGreaterThan(100);
});
