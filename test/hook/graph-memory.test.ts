// How long the memory that a capture allocates lasts.
import { describe, expect, test } from 'vitest';
import { boot } from '../emulator/machine.js';
import { hooked, MACHINE, pytorchAllocator, standIn } from './support.js';

const MiB = 2 ** 20;

test('what a capture allocates is within the budget, is reused, and lasts for as long as its graph', async () => {
  const daemon = await standIn();
  const seen = await boot(MACHINE).run(
    async ({ use, cu, get, stream, capture, instantiate, replayKernel, MiB }) => {
      use();
      const [kernel, on, bytes] = [replayKernel(), stream(), 8 * MiB];
      const used = () => 256 - get.MemGetInfo_v2(null) / MiB;
      const results: number[] = [];
      const graph = capture(on, () => {
        for (let at = 1; at <= 6; at++) {
          const [scratch, result] = [get.MemAllocAsync(bytes, on), get.MemAllocAsync(bytes, on)];
          kernel.launch(on, 0, [scratch, bytes, 0, at]);
          kernel.launch(on, 0, [scratch, bytes, at, 9], [result, bytes, 0, at]);
          cu.MemFreeAsync(scratch, on);
          results.push(result);
        }
      });
      const exec = instantiate(graph);
      cu.GraphDestroy(graph);
      const sizes: number[] = [];
      for (const last of [false, true]) {
        cu.GraphLaunch(exec, on);
        results.forEach((result, at) => kernel.launch(on, 0, [result, bytes, at + 1, 50 + at]));
        for (const result of results.slice(last ? 1 : 0)) cu.MemFreeAsync(result, on);
        sizes.push(used());
      }
      cu.GraphExecDestroy(exec);
      cu.CtxSynchronize();
      // The driver lets go of a graph on a thread of its own.
      while (used() > 8) await new Promise((resolve) => setTimeout(resolve, 5));
      kernel.launch(on, 0, [results[0], bytes, 50, 1]);
      cu.CtxSynchronize();
      return [[...sizes, used()], kernel.mismatches()];
    },
    { env: hooked({ ...daemon.env, HUVM_REPORT_MEMORY: '256m' }) },
  );
  expect(seen).toEqual([[56, 56, 8], 0]);
  expect((await daemon.heard()).stats.at(-1)!.cardBytes).toBe(32 * MiB);
});

/** Uses a graph's output after graphs are destroyed, in the way that `way` says. Counts the wrong pages. */
function outliveGraphs(gpu, { way, bytes, allocator }) {
  const { use, cu, get, load, alloc, stream, capture, instantiate, replayKernel } = gpu;
  if (allocator) load(allocator).func('void start()')();
  const home = use();
  const [kernel, on, other] = [replayKernel(), stream(), stream()];
  let output = 0;
  const make = () => {
    output = get.MemAllocAsync(bytes, on);
    kernel.launch(on, 0, [output, bytes, 0, 7]);
  };
  const free = () => cu.MemFreeAsync(output, on);
  const build = (...parts) => {
    const graph = capture(on, () => parts.forEach((part) => part()));
    const exec = instantiate(graph);
    cu.GraphDestroy(graph);
    return exec;
  };
  const run = (...execs) => {
    for (const exec of execs) cu.GraphLaunch(exec, on);
    cu.StreamSynchronize(on);
  };
  /** Then fills a new allocation, which would get the output's memory if that had been let go. */
  const destroy = (...execs) => {
    for (const exec of execs) cu.GraphExecDestroy(exec);
    // The driver reports on a thread of its own that a graph is gone.
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200);
    const next = get.MemAllocAsync(bytes, other);
    kernel.launch(other, 0, [next, bytes, 0, 9]);
    cu.StreamSynchronize(other);
    return next;
  };
  const count = (address = output, version = 7) => {
    kernel.launch(on, 0, [address, bytes, version, 0]);
    cu.CtxSynchronize();
    return kernel.mismatches();
  };
  const readWhileDestroyed = (exec, device = 0) => {
    run(exec);
    const context = use(device);
    if (device > 0) cu.CtxEnablePeerAccess(home, 0);
    const [reader, queue] = [replayKernel(), stream()];
    for (let nth = 0; nth < 20; nth++) reader.launch(queue, 50, [output, bytes, 7, 0]);
    cu.CtxSetCurrent(home);
    destroy(exec);
    cu.CtxSetCurrent(context);
    cu.StreamSynchronize(queue);
    return reader.mismatches();
  };
  const freeInSecondGraph = (...order) => {
    const maker = build(make);
    run(maker);
    const freer = build(() => kernel.launch(on, 0, [output, bytes, 7, 0]), free);
    run(...order.map((at) => [maker, freer][at]));
    destroy(maker, freer);
    return count();
  };
  return {
    'allocated again after another graph freed it': () => freeInSecondGraph(1, 0),
    'freed by a graph that never ran': () => freeInSecondGraph(),
    'allocated again by a graph that does not name it': () => {
      const unrelated = alloc(bytes);
      const exec = build(
        () => (output = get.MemAllocAsync(bytes, on)),
        () => kernel.launch(on, 0, [unrelated, bytes, 0, 1]),
      );
      run(exec);
      free();
      run(exec);
      kernel.launch(on, 0, [output, bytes, 0, 7]);
      destroy(exec);
      return count();
    },
    'freed last in its capture, and still being read': () => readWhileDestroyed(build(make, free)),
    'the same, by another GPU': () => readWhileDestroyed(build(make, free), 1),
    'freed earlier in its capture, and still being read': () =>
      readWhileDestroyed(build(make, free, () => kernel.launch(on, 0, [get.MemAllocAsync(512, on), 512, 0, 3]))),
    'freed, but used by another graph of its pool': () => {
      const maker = build(make);
      const sharer = capture(on, () => kernel.launch(on, 0, [output, bytes, 0, 5]));
      run(maker);
      free();
      const next = destroy(maker);
      run(instantiate(sharer));
      return count(next, 9);
    },
    'shared only after its own graph is gone': () => {
      const maker = build(make);
      run(maker);
      destroy(maker);
      const sharer = build(() => kernel.launch(on, 0, [output, bytes, 0, 5]));
      free();
      const next = destroy();
      run(sharer);
      return count(next, 9);
    },
    'freed by a graph only after its own is gone': () => {
      const maker = build(make);
      run(maker);
      destroy(maker);
      destroy(build(() => kernel.launch(on, 0, [output, bytes, 7, 0]), free));
      return count();
    },
  }[way]();
}

const CHOSEN = { HUVM_ALLOCATOR: 'stream-ordered', HUVM_CHOSE_ALLOCATOR: '1' };

describe.each([MiB, 4 * MiB])('an output of %i bytes outlasts its graph', (bytes) => {
  test.each([
    'allocated again after another graph freed it',
    'freed by a graph that never ran',
    'allocated again by a graph that does not name it',
    'freed by a graph only after its own is gone',
  ])('%s', async (way) => {
    expect(await boot(MACHINE).run(outliveGraphs, { env: hooked(), input: { way, bytes } })).toBe(0);
  });

  test.each([
    'freed last in its capture, and still being read',
    'the same, by another GPU',
    'freed earlier in its capture, and still being read',
    'freed, but used by another graph of its pool',
    'shared only after its own graph is gone',
    'allocated again by a graph that does not name it',
  ])("in a job that was written for PyTorch's own allocator: %s", async (way) => {
    const input = { way, bytes, allocator: pytorchAllocator() };
    expect(await boot(MACHINE).run(outliveGraphs, { env: hooked(CHOSEN), input })).toBe(0);
  });
});

test.each([
  { runs: [], isChosen: false },
  { runs: [0, 1], isChosen: false },
  { runs: [0, 1, 0], isChosen: true },
])('what one graph allocates and another frees goes with them: %j', async ({ runs, isChosen }) => {
  const used = await boot(MACHINE).run(
    async ({ use, cu, get, load, stream, capture, instantiate, replayKernel, MiB }, { runs, allocator }) => {
      if (allocator) load(allocator).func('void start()')();
      use();
      const [kernel, on, bytes] = [replayKernel(), stream(), 8 * MiB];
      const used = () => 256 - get.MemGetInfo_v2(null) / MiB;
      let output = 0;
      const graphs = [
        capture(on, () => kernel.launch(on, 0, [(output = get.MemAllocAsync(bytes, on)), bytes, 0, 7])),
        capture(on, () => {
          kernel.launch(on, 0, [output, bytes, 7, 0]);
          cu.MemFreeAsync(output, on);
        }),
      ];
      const execs = graphs.map((graph) => instantiate(graph));
      for (const at of runs) cu.GraphLaunch(execs[at], on);
      cu.CtxSynchronize();
      const before = used();
      for (const exec of execs) cu.GraphExecDestroy(exec);
      for (const graph of graphs) cu.GraphDestroy(graph);
      while (used() > 0) await new Promise((resolve) => setTimeout(resolve, 5));
      return [before, used()];
    },
    {
      env: hooked({ ...(isChosen && CHOSEN), HUVM_REPORT_MEMORY: '256m' }),
      input: { runs, allocator: isChosen && pytorchAllocator() },
    },
  );
  expect(used).toEqual([8, 0]);
});

test("a graph's temporaries go with it while another stream waits", async () => {
  const used = await boot(MACHINE).run(
    async ({ use, cu, get, alloc, stream, capture, replayKernel, MiB }) => {
      use();
      const [kernel, on, waiting, flag, bytes] = [replayKernel(), stream(), stream(), alloc(512), 8 * MiB];
      const used = () => 256 - get.MemGetInfo_v2(null) / MiB;
      cu.MemsetD8Async(flag, 0, 4, waiting);
      cu.StreamWaitValue32_v2(waiting, flag, 1, 0);
      const before = used();
      const graph = capture(on, () => {
        const scratch = get.MemAllocAsync(bytes, on);
        kernel.launch(on, 0, [scratch, bytes, 0, 7]);
        cu.MemFreeAsync(scratch, on);
      });
      const during = used();
      cu.GraphDestroy(graph);
      while (used() > before) await new Promise((resolve) => setTimeout(resolve, 5));
      cu.StreamWriteValue32_v2(on, flag, 1, 0);
      cu.CtxSynchronize();
      return [during - before, used() - before];
    },
    { env: hooked({ HUVM_REPORT_MEMORY: '256m' }) },
  );
  expect(used).toEqual([8, 0]);
});

test.each(['plain', 'holds a stale address', 'cloned'])(
  'graphs take turns in the frames of their temporaries: %s',
  async (way) => {
    const daemon = await standIn();
    const wrong = await boot(MACHINE).run(
      ({ use, cu, get, load, stream, capture, instantiate, replayKernel, MiB }, { way, allocator }) => {
        load(allocator).func('void start()')();
        use();
        const [kernel, on, bytes] = [replayKernel(), stream(), 12 * MiB];
        let stale = [];
        const execs = Array.from({ length: 4 }, () => {
          const graph = capture(on, () => {
            const scratch = get.MemAllocAsync(bytes, on);
            kernel.launch(on, 0, [scratch, bytes, 0, 7], ...stale);
            kernel.launch(on, 0, [scratch, bytes, 7, 0]);
            cu.MemFreeAsync(scratch, on);
            kernel.launch(on, 0, [get.MemAllocAsync(512, on), 512, 0, 1]);
            if (way === 'holds a stale address') stale = [[scratch, 0, 0, 0]];
          });
          return instantiate(way === 'cloned' ? get.GraphClone(graph) : graph);
        });
        for (let step = 0; step < 20; step++) for (const exec of execs) cu.GraphLaunch(exec, on);
        cu.CtxSynchronize();
        return kernel.mismatches();
      },
      { env: hooked({ ...CHOSEN, ...daemon.env }), input: { way, allocator: pytorchAllocator() } },
    );
    expect(wrong).toBe(0);
    // The launches write 960 MiB in all.
    expect((await daemon.heard()).stats.at(-1)!.bytes.toHost).toBeLessThan(100 * MiB);
  },
);

test('what a graph has freed for another does not wait for later work of its stream', async () => {
  const used = await boot(MACHINE).run(
    async ({ use, cu, get, alloc, stream, capture, instantiate, replayKernel, MiB }) => {
      use();
      const [kernel, on, flag, bytes] = [replayKernel(), stream(), alloc(512), 8 * MiB];
      const used = () => 256 - get.MemGetInfo_v2(null) / MiB;
      cu.MemsetD8Async(flag, 0, 4, on);
      const before = used();
      let output = 0;
      const graphs = [
        capture(on, () => kernel.launch(on, 0, [(output = get.MemAllocAsync(bytes, on)), bytes, 0, 7])),
        capture(on, () => cu.MemFreeAsync(output, on)),
      ];
      const execs = graphs.map((graph) => instantiate(graph));
      for (const exec of execs) cu.GraphLaunch(exec, on);
      cu.CtxSynchronize();
      const during = used();
      kernel.launch(on, 2000, [flag, 512, 0, 1]);
      for (const exec of execs) cu.GraphExecDestroy(exec);
      for (const graph of graphs) cu.GraphDestroy(graph);
      // The emulated kernel does not end until the job waits for it.
      for (let polls = 0; polls < 400 && used() > before; polls++)
        await new Promise((resolve) => setTimeout(resolve, 5));
      return [during - before, used() - before];
    },
    { env: hooked({ HUVM_REPORT_MEMORY: '256m' }) },
  );
  expect(used).toEqual([8, 0]);
});
