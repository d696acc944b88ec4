import { expect, test } from 'vitest';
import { boot } from './machine.js';

const [INVALID_VALUE, NOT_READY, ILLEGAL_ADDRESS, UPDATE_FAILURE] = [1, 600, 700, 910];
const [UNSUPPORTED, INVALIDATED, UNJOINED, ISOLATION, IMPLICIT, CAPTURED_EVENT] = [900, 901, 904, 905, 906, 907];

test('work captured on two streams becomes nodes, and runs only when it is launched', async () => {
  const seen = await boot('h200').run((gpu) => {
    const { cu, use, alloc, stream, record, read, words, ints, peek, capture, instantiate, nodesOf } = gpu;
    use();
    const [kernel, main, side, from, to] = [gpu.replayKernel(), stream(), stream(), alloc(16), alloc(16)];
    const [status, open, count] = [ints(0), words(0), words(0)];
    cu.MemsetD8_v2(to, 9, 16);
    const graph = capture(main, () => {
      cu.MemsetD8Async(from, 5, 16, main);
      kernel.launch(main, 1, [from, 8, 0, 1]);
      cu.StreamWaitEvent(side, record(main), 0);
      cu.MemcpyAsync(to, from, 16, side);
      cu.StreamGetCaptureInfo_v3(side, status, 0, open, 0, 0, count);
      cu.StreamWaitEvent(main, record(side), 0);
      kernel.launch(main, 1, [to, 8, 1, 2]);
    });
    const nodes = nodesOf(graph);
    const [type, fill, launch, copy] = [
      ints(0),
      gpu.memsetParams(0, 0, 0),
      kernel.nodeParams(0),
      gpu.copyParams(0, 0, 0),
    ];
    cu.GraphMemsetNodeGetParams(nodes[0], fill);
    cu.GraphKernelNodeGetParams_v2(nodes[1], launch);
    cu.GraphMemcpyNodeGetParams(nodes[2], copy);
    const firstEntry = peek(peek(Number(launch[6]) + 8) + 24);
    cu.CtxSynchronize();
    const before = read(to, 16)[15];
    cu.GraphLaunch(instantiate(graph), main);
    cu.StreamSynchronize(main);
    return {
      during: [status[0], Number(open[0]) === graph, Number(count[0])],
      types: nodes.map((node) => (cu.GraphNodeGetType(node, type), type[0])),
      params: [`${fill}`, `${copy}`, firstEntry],
      wanted: [`${gpu.memsetParams(from, 5, 16)}`, `${gpu.copyParams(to, from, 16)}`, from],
      bytes: [before, read(to, 16)[15], read(to, 16)[4], kernel.mismatches()],
    };
  });
  expect(seen).toMatchObject({ during: [1, true, 1], types: [2, 0, 1, 0], params: seen.wanted, bytes: [9, 5, 2, 0] });
});

test('calls that a capture forbids fail and invalidate it', async () => {
  const seen = await boot('h200').run(({ raw, cu, get, use, stream, record, words, ints, reserve, alloc, MiB }) => {
    use();
    const [on, side, outside, address] = [get.StreamCreate(0), stream(), record(), alloc(8)];
    const during = (body, mode = 0) => {
      cu.StreamBeginCapture_v2(on, mode);
      return [body(), raw.StreamEndCapture(on, words(0))];
    };
    const inMode = (mode, body) => {
      const saved = ints(mode);
      cu.ThreadExchangeStreamCaptureMode(saved);
      const result = body();
      cu.ThreadExchangeStreamCaptureMode(saved);
      return result;
    };
    return {
      stream: during(() => raw.StreamSynchronize(on), 2),
      context: during(() => raw.CtxSynchronize(), 2),
      event: during(() => raw.EventQuery(record(on)), 2),
      outside: during(() => raw.StreamWaitEvent(on, outside, 0)),
      legacy: during(() => raw.MemsetD8Async(address, 0, 8, 0)),
      unjoined: during(() => raw.StreamWaitEvent(side, record(on), 0) + raw.MemsetD8Async(address, 0, 8, side)),
      pool: during(() => raw.MemAllocAsync(words(0), 8, on)),
      unsafe: during(() => raw.EventSynchronize(outside)),
      alloc: during(() => raw.MemAlloc_v2(words(0), 8)),
      relaxedThread: during(() => inMode(2, () => raw.EventSynchronize(outside))),
      relaxedCapture: during(() => raw.MemAlloc_v2(words(0), 8), 2),
      unmapped: during(() => raw.MemcpyAsync(address, reserve(2 * MiB), 8, on)),
    };
  });
  expect(seen).toEqual({
    stream: [UNSUPPORTED, INVALIDATED],
    context: [UNSUPPORTED, INVALIDATED],
    event: [CAPTURED_EVENT, INVALIDATED],
    outside: [ISOLATION, INVALIDATED],
    legacy: [IMPLICIT, INVALIDATED],
    unjoined: [0, UNJOINED],
    pool: [UNSUPPORTED, INVALIDATED],
    unsafe: [UNSUPPORTED, INVALIDATED],
    alloc: [UNSUPPORTED, INVALIDATED],
    relaxedThread: [0, 0],
    relaxedCapture: [0, 0],
    unmapped: [INVALID_VALUE, 0],
  });
});

test('an instance changes by node or by graph, and its child graphs are copies', async () => {
  const seen = await boot('h200').run((gpu) => {
    const { raw, cu, get, alloc, read, words, copyParams, memsetParams } = gpu;
    const context = gpu.use();
    const [kernel, a, b, out] = [gpu.replayKernel(), alloc(8), alloc(8), alloc(8)];
    const build = (value) => {
      const [child, graph] = [get.GraphCreate(0), get.GraphCreate(0)];
      get.GraphAddMemsetNode(child, 0, 0, memsetParams(a, value, 8), context);
      const first = get.GraphAddChildGraphNode(graph, 0, 0, child);
      cu.GraphDestroy(child);
      const stamp = get.GraphAddKernelNode_v2(graph, 0, 0, kernel.nodeParams(0, [b, 8, 0, 3]));
      const copy = get.GraphAddMemcpyNode(graph, words(first, stamp), 2, copyParams(out, a, 8), context);
      return { graph, first, stamp, copy };
    };
    const { graph, first, stamp, copy } = build(1);
    const [instance, info, child] = [gpu.instantiate(graph), words(0, 0, 0), words(0)];
    const run = () => (cu.GraphLaunch(instance, 0), read(out, 8)[4]);
    const bytes = [run()];
    cu.GraphExecUpdate_v2(instance, build(2).graph, info);
    bytes.push(run());
    cu.GraphExecMemcpyNodeSetParams(instance, copy, copyParams(out, b, 8), context);
    bytes.push(run());
    cu.GraphExecKernelNodeSetParams_v2(instance, stamp, kernel.nodeParams(0, [b, 8, 3, 4]));
    bytes.push(run());
    cu.GraphChildGraphNodeGetGraph(first, child);
    const refused = [raw.GraphDestroy(Number(child[0])), raw.GraphExecUpdate_v2(instance, get.GraphCreate(0), info)];
    return { bytes, refused, children: gpu.nodesOf(Number(child[0])).length };
  });
  expect(seen).toEqual({ bytes: [1, 2, 3, 4], refused: [INVALID_VALUE, UPDATE_FAILURE], children: 1 });
});

test('addresses must be mapped to instantiate, and are translated anew at each run', async () => {
  const seen = await boot('h200').run((gpu) => {
    const { raw, cu, words, device, MiB } = gpu;
    gpu.use();
    const [on, size] = [gpu.stream(), 2 * MiB];
    const address = gpu.mapped(size, device(0));
    const graph = gpu.capture(on, () => {
      cu.MemsetD8Async(address, 7, 8, on);
      cu.MemcpyAsync(address + 8, address, 8, on);
    });
    const instance = gpu.instantiate(graph);
    cu.MemUnmap(address, size);
    const refused = raw.GraphInstantiateWithFlags(words(0), graph, 0);
    cu.MemMap(address, size, 0, gpu.create(size, gpu.hostNode(0)), 0);
    cu.MemSetAccess(address, size, gpu.access(device(0)), 1);
    cu.GraphLaunch(instance, 0);
    const byte = gpu.read(address, 16)[15];
    cu.MemUnmap(address, size);
    return [refused, byte, raw.GraphLaunch(instance, on), raw.StreamSynchronize(on)];
  });
  expect(seen).toEqual([INVALID_VALUE, 7, 0, ILLEGAL_ADDRESS]);
});

test('a user object lasts as long as its graph, the instances and their launches', async () => {
  const seen = await boot('h200').run(async ({ cu, get, use, exported, peek, stream, instantiate }) => {
    use();
    const [semaphore, graph, on] = [get.MemHostAlloc(64, 0), get.GraphCreate(0), stream()];
    cu.GraphRetainUserObject(graph, get.UserObjectCreate(semaphore, exported('sem_post', 'libc.so.6'), 1, 1), 1, 1);
    const instance = instantiate(graph);
    const sleep = () => new Promise((resolve) => setTimeout(resolve, 20));
    cu.GraphDestroy(graph);
    cu.GraphLaunch(instance, on);
    cu.GraphExecDestroy(instance);
    await sleep();
    const early = peek(semaphore);
    cu.StreamSynchronize(on);
    while (peek(semaphore) === 0) await sleep();
    return [early, peek(semaphore)];
  });
  expect(seen).toEqual([0, 1]);
});

test('a wait for a value blocks its stream until another stream has written it', async () => {
  const seen = await boot('h200').run(({ raw, cu, use, alloc, stream, record, elapsed, replayKernel }) => {
    use();
    const [kernel, waiter, writer, flag, data] = [replayKernel(), stream(), stream(), alloc(8), alloc(8)];
    cu.MemsetD32_v2(flag, 0, 1);
    cu.CtxSynchronize();
    const start = record(waiter);
    cu.StreamWaitValue32_v2(waiter, flag, 2, 0);
    kernel.launchMultiDevice(waiter, 0, [data, 8, 1, 2]);
    cu.StreamWriteValue32_v2(waiter, flag, 3, 0);
    cu.StreamWriteValue32_v2(writer, flag, 1, 0);
    const answers = new Set(Array.from({ length: 2000 }, () => raw.StreamQuery(waiter)));
    kernel.launch(writer, 5, [data, 8, 0, 1]);
    cu.StreamWriteValue32_v2(writer, flag, 2, 0);
    const ms = elapsed(start, record(waiter));
    cu.StreamWaitValue32_v2(writer, flag, 2, 0);
    kernel.launch(writer, 0, [data, 8, 2, 3]);
    cu.CtxSynchronize();
    return [[...answers], Math.round(ms), kernel.mismatches()];
  });
  expect(seen).toEqual([[NOT_READY], 5, 0]);
});
