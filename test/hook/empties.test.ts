// Live blocks that hold nothing are not copied. The budget is 32 MiB.
import { expect, test } from 'vitest';
import { PYTORCH_REPORT } from '../../bench/replayer/segments.js';
import { MiB } from '../../src/sizes.js';
import { boot } from '../emulator/machine.js';
import { hooked, MACHINE, pytorchAllocator, standIn } from './support.js';

async function run(program, input) {
  const daemon = await standIn();
  const result = await boot(MACHINE).run(program, { env: hooked({ ...daemon.env, HUVM_RECOMPUTE: 'off' }), input });
  return { result, writtenMiB: (await daemon.heard()).stats.at(-1).bytes.toHost / MiB };
}

/** Writes a tensor and frees it, does what `way` says, pushes its segment out, and checks whatever must be there. */
function useSegments(gpu, { symbol, way }) {
  const { use, cu, load, alloc, stream, capture, instantiate, replayKernel, MiB } = gpu;
  use();
  const [kernel, on, bytes] = [replayKernel(), stream(), 4 * MiB];
  const report = load(process.env.LD_PRELOAD).func(symbol, 'void', ['long', 'long', 'long', 'long', 'short']);
  const [cut, free] = [1, -1].map(
    (sign) =>
      (address, size = bytes) =>
        report(address, sign * size, 0, 0, 0),
  );
  const touch = (address, found, left, size = bytes) => kernel.launch(on, 0, [address, size, found, left]);
  const [segment, ...others] = Array.from({ length: 16 }, () => alloc(bytes));
  const useOthers = () => others.forEach((other) => (cut(other), touch(other, 0, 1), free(other)));
  const pushOut = () => others.map((other) => (cut(other), touch(other, 0, 1), other)).forEach((other) => free(other));

  if (way === 'named after its free and a scan') others.forEach((other) => (cut(other), touch(other, 0, 1)));
  const size = way === 'beside another' ? bytes / 2 : bytes;
  if (way === 'never reported') {
    touch(segment, 0, 7);
  } else if (way === 'cut during a capture') {
    const graph = instantiate(capture(on, () => (cut(segment), touch(segment, 0, 7))));
    cu.GraphLaunch(graph, on);
    free(segment);
  } else {
    cut(segment, size);
    touch(segment, 0, 7, size);
    if (way === 'beside another') [cut, free].forEach((call) => call(segment + size, size));
    if (way === 'named by a graph') instantiate(capture(on, () => touch(segment, 7, 7)));
    if (way !== 'beside another') free(segment);
    if (way === 'named after its free') touch(segment, 7, 7);
    if (way === 'named after its free and a scan') {
      // A kernel's first launch has its buffers scanned.
      const scanned = others.slice(5, 10).map((other) => [other, bytes, 1, 0]);
      replayKernel('huvm_replay_new').launch(on, 0, ...scanned, [segment, bytes, 7, 0]);
    }
  }
  for (let round = 0; round < 10; round++) (way === 'empty' ? useOthers : pushOut)();
  if (way !== 'empty') touch(segment, 7, 7, size);
  cu.CtxSynchronize();
  return kernel.mismatches();
}

test('segments with no tensors are not written out', async () => {
  // The first ones leave while the job is still allocating, before any has been seen to be empty.
  const { writtenMiB } = await run(useSegments, { symbol: PYTORCH_REPORT, way: 'empty' });
  expect(writtenMiB).toBeLessThanOrEqual(40);
});

test.each([
  'never reported',
  'beside another',
  'named after its free',
  'named after its free and a scan',
  'named by a graph',
  'cut during a capture',
])('a tensor that is %s keeps its data', async (way) =>
  expect((await run(useSegments, { symbol: PYTORCH_REPORT, way })).result).toBe(0),
);

test('a segment that a graph may use gets no more lodgers', async () => {
  const daemon = await standIn();
  await boot(MACHINE).run(
    ({ use, cu, load, alloc, stream, capture, replayKernel, MiB }, symbol) => {
      use();
      const [kernel, on, pooled, plain] = [replayKernel(), stream(), alloc(2 * MiB), alloc(2 * MiB)];
      const report = load(process.env.LD_PRELOAD).func(symbol, 'void', ['long', 'long', 'long', 'long', 'short']);
      // The daemon hears only from a job that is short of memory.
      for (let count = 0; count < 12; count++) kernel.launch(on, 0, [alloc(4 * MiB), 4 * MiB, 0, 1]);
      capture(on, () => [512, -512].forEach((bytes) => report(pooled, bytes, 0, 0, 0)));
      report(pooled, 1024, 0, 0, 0);
      report(plain, 2048, 0, 0, 0);
      kernel.launch(on, 0, [pooled, 1024, 0, 1], [plain, 2048, 0, 1]);
      cu.CtxSynchronize();
    },
    { env: hooked(daemon.env), input: PYTORCH_REPORT },
  );
  const { records } = await daemon.heard();
  expect(records.filter(({ type }) => type === 'lodged')).toMatchObject([{ bytes: 2048 }]);
});

test.each([0, 20])("another library's pool keeps its data when PyTorch frees a tensor %i MiB into it", async (into) => {
  const { result } = await run(
    ({ use, cu, load, alloc, replayKernel, MiB }, { symbol, into }) => {
      use();
      const [kernel, pool, bytes] = [replayKernel(), alloc(24 * MiB), 4 * MiB];
      const report = load(process.env.LD_PRELOAD).func(symbol, 'void', ['long', 'long', 'long', 'long', 'short']);
      const others = Array.from({ length: 12 }, () => alloc(bytes));
      kernel.launch(0, 0, [pool + 8 * MiB, bytes, 0, 7]);
      for (const sign of [1, -1]) report(pool + into * MiB, sign * bytes, 0, 0, 0);
      for (const other of others) kernel.launch(0, 0, [other, bytes, 0, 1]);
      kernel.launch(0, 0, [pool + 8 * MiB, bytes, 7, 0]);
      cu.CtxSynchronize();
      return kernel.mismatches();
    },
    { symbol: PYTORCH_REPORT, into },
  );
  expect(result).toBe(0);
});

test('graphs take turns in their temporary memory, and keep their results', async () => {
  const { result, writtenMiB } = await run(
    ({ use, cu, get, stream, capture, instantiate, words, replayKernel, MiB }) => {
      use();
      const [kernel, on, results, reserved] = [replayKernel(), stream(), [], words(0)];
      const graphs = Array.from({ length: 8 }, (_, nth) =>
        instantiate(
          capture(on, () => {
            const temporary = get.MemAllocAsync(12 * MiB, on);
            results.push(get.MemAllocAsync(2 * MiB, on));
            kernel.launch(on, 0, [temporary, 12 * MiB, 0, 9]);
            kernel.launch(on, 0, [temporary, 12 * MiB, 9, 0], [results[nth], 2 * MiB, 0, nth + 1]);
            cu.MemFreeAsync(temporary, on);
          }),
        ),
      );
      for (let round = 0; round < 10; round++) for (const graph of graphs) cu.GraphLaunch(graph, on);
      results.forEach((address, nth) => kernel.launch(on, 0, [address, 2 * MiB, nth + 1, 0]));
      cu.CtxSynchronize();
      cu.MemPoolGetAttribute(get.DeviceGetDefaultMemPool(0), 5, reserved);
      return { wrong: kernel.mismatches(), reservedMiB: Number(reserved[0]) / MiB };
    },
    {},
  );
  expect(result).toEqual({ wrong: 0, reservedMiB: 16 });
  // All of them, in every round, would be 960 MiB.
  expect(writtenMiB).toBeLessThan(240);
});

test.each(['whole', 'node by node'])(
  "a job that was written for PyTorch's own allocator may free the output of a graph that runs %s in its capture, as vLLM does",
  async (way) => {
    const wrong = await boot(MACHINE).run(
      ({ use, cu, get, load, alloc, stream, capture, instantiate, replayKernel, MiB }, { path, way }) => {
        load(path).func('void start()')();
        use();
        const [kernel, on, bytes] = [replayKernel(), stream(), 4 * MiB];
        const others = Array.from({ length: 12 }, () => alloc(bytes));
        let output = 0;
        const graph = capture(on, () => {
          if (way !== 'whole') for (const other of others) kernel.launch(on, 0, [other, bytes, 0, 1]);
          output = get.MemAllocAsync(bytes, on);
          kernel.launch(on, 0, [output, bytes, 0, 7]);
          cu.MemFreeAsync(output, on);
        });
        cu.GraphLaunch(instantiate(graph), on);
        for (const other of others) kernel.launch(on, 0, [other, bytes, 0, 1]);
        kernel.launch(on, 0, [output, bytes, 7, 0]);
        cu.CtxSynchronize();
        return kernel.mismatches();
      },
      {
        env: hooked({ HUVM_ALLOCATOR: 'stream-ordered', HUVM_CHOSE_ALLOCATOR: '1' }),
        input: {
          way,
          path: pytorchAllocator(),
        },
      },
    );
    expect(wrong).toBe(0);
  },
);

test('a tensor that is freed just before its launch keeps its data, though its segment has got another', async () => {
  const { result } = await run(
    ({ use, cu, load, alloc, replayKernel, MiB }, { symbol }) => {
      use();
      const [kernel, half] = [replayKernel(), 2 * MiB];
      const report = load(process.env.LD_PRELOAD).func(symbol, 'void', ['long', 'long', 'long', 'long', 'short']);
      const [segment, ...others] = Array.from({ length: 16 }, () => alloc(2 * half));
      const pushOut = () => others.forEach((other) => kernel.launch(0, 0, [other, 2 * half, 0, 1]));
      report(segment, half, 0, 0, 0);
      report(segment + half, half, 0, 0, 0);
      report(segment, -half, 0, 0, 0);
      kernel.launch(0, 0, [segment + half, half, 0, 7]);
      pushOut();
      report(segment + half, -half, 0, 0, 0);
      report(segment, half, 0, 0, 0);
      kernel.launch(0, 0, [segment + half, half, 7, 0], [segment, half, 0, 3]);
      cu.CtxSynchronize();
      return kernel.mismatches();
    },
    { symbol: PYTORCH_REPORT },
  );
  expect(result).toBe(0);
});

test("a tensor that is freed just before its launch keeps its data, though the launch's output has taken its place", async () => {
  const { result } = await run(
    ({ use, cu, load, alloc, replayKernel, MiB }, { symbol }) => {
      use();
      const [kernel, bytes] = [replayKernel(), 4 * MiB];
      const report = load(process.env.LD_PRELOAD).func(symbol, 'void', ['long', 'long', 'long', 'long', 'short']);
      const [segment, ...others] = Array.from({ length: 16 }, () => alloc(bytes));
      report(segment, bytes, 0, 0, 0);
      kernel.launch(0, 0, [segment, bytes, 0, 7]);
      others.forEach((other) => kernel.launch(0, 0, [other, bytes, 0, 1]));
      for (const sign of [-1, 1]) report(segment, sign * bytes, 0, 0, 0);
      kernel.launch(0, 0, [segment, bytes, 7, 3]);
      cu.CtxSynchronize();
      return kernel.mismatches();
    },
    { symbol: PYTORCH_REPORT },
  );
  expect(result).toBe(0);
});
