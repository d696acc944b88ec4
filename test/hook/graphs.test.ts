// Graphs on a budget of 32 MiB.
import { describe, expect, test } from 'vitest';
import { boot } from '../emulator/machine.js';
import { hooked, MACHINE, standIn } from './support.js';

const MiB = 2 ** 20;

/** Has a graph, made in the way that `way` says, use one block after another while the others push it out. */
function useGraphs(gpu, way) {
  const { use, cu, get, alloc, stream, capture, instantiate, nodesOf, copyParams, memsetParams, words, MiB } = gpu;
  const context = use();
  const [kernel, on, bytes] = [gpu.replayKernel(), stream(), 4 * MiB];
  const [copy, zeros, ...blocks] = Array.from({ length: 16 }, () => alloc(bytes));
  const pass = (from: number) =>
    blocks.forEach((block, at) => kernel.launch(on, 0, [block, bytes, from && from + at, (from || 100) + at]));
  const entry = (at: number) => [blocks[at], bytes, 100 + at, 100 + at];
  const captured = (at: number) =>
    capture(on, () => {
      kernel.launch(on, 0, entry(at));
      cu.MemcpyAsync(copy, blocks[at], bytes, on);
      cu.MemsetD8Async(zeros, at + 1, 8, on);
    });
  const built = (at: number) => {
    const graph = get.GraphCreate(0);
    get.GraphAddKernelNode_v2(graph, 0, 0, kernel.nodeParams(0, entry(at)));
    get.GraphAddMemcpyNode(graph, 0, 0, copyParams(copy, blocks[at], bytes), context);
    get.GraphAddMemsetNode(graph, 0, 0, memsetParams(zeros, at + 1, 8), context);
    return graph;
  };
  pass(0);
  const first = built(0);
  const [exec, nodes] = [instantiate(first), nodesOf(first)];
  const ways = {
    captured: (at) => instantiate(captured(at)),
    built: (at) => instantiate(built(at)),
    nested: (at) => {
      const graph = get.GraphCreate(0);
      get.GraphAddChildGraphNode(graph, 0, 0, built(at));
      return instantiate(graph);
    },
    'updated whole': (at) => (cu.GraphExecUpdate_v2(exec, built(at), words(0, 0, 0)), exec),
    'updated node by node': (at) => {
      cu.GraphExecKernelNodeSetParams_v2(exec, nodes[0], kernel.nodeParams(0, entry(at)));
      cu.GraphExecMemcpyNodeSetParams(exec, nodes[1], copyParams(copy, blocks[at], bytes), context);
      cu.GraphExecMemsetNodeSetParams(exec, nodes[2], memsetParams(zeros, at + 1, 8), context);
      return exec;
    },
  };
  const set = [1, 2, 3].map((at) => {
    const ready = ways[way](at);
    pass(100);
    cu.GraphLaunch(ready, on);
    pass(100);
    kernel.launch(on, 0, [copy, bytes, 100 + at, 1]);
    cu.StreamSynchronize(on);
    return gpu.read(zeros, 1)[0];
  });
  return [set, kernel.mismatches()];
}

describe.each(['paged', 'check'])('in mode %s', (mode) => {
  test.each(['captured', 'built', 'nested', 'updated whole', 'updated node by node'])(
    'a graph that is %s names what its nodes name, and no more',
    async (input) => {
      const daemon = await standIn();
      const env = hooked({ ...daemon.env, HUVM_MODE: mode });
      expect(await boot(MACHINE).run(useGraphs, { env, input })).toEqual([[2, 3, 4], 0]);
      // Had it named every block, the overflow would have been mapped from the host, beside its copies there.
      expect((await daemon.heard()).stats.at(-1)!.hostBytes).toBeLessThan(64 * MiB);
    },
  );
});

test('paging on another stream, and a free, do not spoil a capture', async () => {
  const wrong = await boot(MACHINE).run(
    ({ use, cu, alloc, stream, capture, instantiate, replayKernel, MiB }) => {
      use();
      const [kernel, fresh, on, other, bytes] = [
        replayKernel(),
        replayKernel('huvm_replay_new'),
        stream(),
        stream(),
        4 * MiB,
      ];
      const [spare, ...blocks] = Array.from({ length: 14 }, () => alloc(bytes));
      blocks.forEach((block, at) => kernel.launch(on, 0, [block, bytes, 0, at + 1]));
      cu.CtxSynchronize();
      const graph = capture(on, () => {
        kernel.launch(on, 0, [blocks[0], bytes, 21, 1]);
        blocks.forEach((block, at) => fresh.launch(other, 0, [block, bytes, at + 1, at + 21]));
        cu.MemFree_v2(spare);
      });
      cu.CtxSynchronize();
      cu.GraphLaunch(instantiate(graph), on);
      cu.CtxSynchronize();
      return kernel.mismatches() + fresh.mismatches();
    },
    { env: hooked() },
  );
  expect(wrong).toBe(0);
});

test('a graph with a node that the GPU may update names every block', async () => {
  const daemon = await standIn();
  await boot(MACHINE).run(
    ({ use, cu, get, alloc, ints, instantiate, replayKernel, MiB }) => {
      use();
      const [kernel, graph] = [replayKernel(), get.GraphCreate(0)];
      const blocks = Array.from({ length: 12 }, () => alloc(4 * MiB));
      for (let count = 0; count < 1024; count++) kernel.launch(0, 0);
      const node = get.GraphAddKernelNode_v2(graph, 0, 0, kernel.nodeParams(0, [blocks[0], 0, 0, 0]));
      const deviceUpdatable = 13;
      cu.GraphKernelNodeSetAttribute(node, deviceUpdatable, ints(1));
      const exec = instantiate(graph);
      cu.GraphExecKernelNodeSetParams_v2(exec, node, kernel.nodeParams(0, [blocks[1], 0, 0, 0]));
      cu.GraphLaunch(exec, 0);
    },
    { env: hooked(daemon.env) },
  );
  expect((await daemon.heard()).records.findLast((record) => record.type === 'launch')!.names).toHaveLength(12);
});
