// Tables that pass through other buffers on their way, or meet work that waits. Each program is right natively.
import { expect, test } from 'vitest';
import { boot } from '../emulator/machine.js';
import { hooked, MACHINE, PYTORCH_REPORT } from './support.js';

/** Three stamped blocks, a job that has run short, and what the programs do with those. */
function toolkit({ use, cu, get, alloc, words, stream, replayKernel, MiB }) {
  use();
  const [plain, publish, follow, forward] = ['', '_publish', '_indirect', '_forward'].map((end) =>
    replayKernel(`huvm_replay${end}`),
  );
  const pytorch = Object.fromEntries(
    ['publish', 'forward'].map((end) => [end, replayKernel(`_ZN2at6native19huvm_replay_${end}EPf`)]),
  );
  const [bytes, on, flag] = [4 * MiB, stream(), alloc(8)];
  const blocks = Array.from({ length: 3 }, () => alloc(bytes));
  const upload = (to, ...values) => cu.MemcpyHtoDAsync_v2(to, words(...values), 8 * values.length, on);
  const old = alloc(4096);
  cu.MemsetD32Async(flag, 0, 2, on);
  upload(old, ...blocks);
  blocks.forEach((block, at) => plain.launch(on, 0, [block, bytes, 0, at + 1]));
  const others = Array.from({ length: 12 }, () => alloc(bytes));
  const useOthers = () => others.forEach((other) => plain.launch(on, 0, [other, bytes, 0, 99]));
  const pushOut = () => (useOthers(), cu.CtxSynchronize());
  const chase = (table, at) => follow.launch(on, 0, [table, bytes, at + 1, at + 1]);
  const store = (kernel, to, what) => kernel.launch(on, 0, [to, 0, 0, 0], [what, 0, 0, 0]);
  const withTable = (body) => {
    const table = get.MemAllocAsync(64, on);
    body(table);
    cu.MemFreeAsync(table, on);
  };
  /** Until the kernel's tables get guards. */
  const warmUp = () => {
    for (let turn = 0; turn < 8; turn++) withTable((table) => (store(publish, table, blocks[0]), chase(table, 0)));
    pushOut();
  };
  pushOut();
  const wrong = () => (cu.CtxSynchronize(), follow.mismatches() + plain.mismatches());
  return {
    plain,
    publish,
    forward,
    pytorch,
    on,
    flag,
    blocks,
    old,
    upload,
    useOthers,
    pushOut,
    chase,
    store,
    withTable,
    warmUp,
    wrong,
  };
}

function start(body, env: Record<string, string>, input?: unknown) {
  const program: any = `(gpu, input) => { const g = { ...gpu, ...(${toolkit})(gpu) }; (${body})(g, input); return g.wrong(); }`;
  return boot(MACHINE).start(program, { env, input });
}

async function expectRight(body, input?: unknown) {
  expect(await Promise.all([{}, hooked()].map((env) => start(body, env, input).next()))).toEqual([0, 0]);
}

test.each(['a copy', "PyTorch's kernel", 'another kernel'])('a new table is passed on by %s', (input) =>
  expectRight((g, way) => {
    const [builder, copier] =
      way === "PyTorch's kernel" ? [g.pytorch.publish, g.pytorch.forward] : [g.publish, g.forward];
    for (let turn = 0; turn < 40; turn++) {
      g.withTable((first) =>
        g.withTable((second) => {
          g.store(builder, first, g.blocks[turn % 3]);
          if (way === 'a copy') g.cu.MemcpyDtoDAsync_v2(second, first, 64, g.on);
          else g.store(copier, second, first);
          g.chase(second, turn % 3);
        }),
      );
    }
  }, input),
);

test("PyTorch's kernel gathers from a table that dates from before the shortage", () =>
  expectRight((g) => {
    for (let turn = 0; turn < 12; turn++) {
      g.withTable((table) => (g.store(g.pytorch.forward, table, g.old + 8 * (turn % 3)), g.chase(table, turn % 3)));
    }
  }));

test('the same within a graph', () =>
  expectRight((g) => {
    const table = g.alloc(64);
    const step = (at) => (g.store(g.pytorch.forward, table, g.old + 8 * at), g.chase(table, at));
    for (const at of [0, 1, 2]) {
      g.cu.GraphLaunch(g.instantiate(g.capture(g.on, () => step(at))), g.on);
      g.pushOut();
    }
  }));

test.each([
  ['allocations', null],
  ['tensors that PyTorch has freed since the capture', PYTORCH_REPORT],
])('a graph in parts builds tables in %s, and uses one in a later part', (_, input) =>
  expectRight((g, symbol) => {
    const blocks = Array.from({ length: 12 }, () => g.alloc(4 * g.MiB));
    const segment = g.alloc(g.MiB / 2);
    const tables = blocks.map((_, at) => (symbol ? segment + 512 * at : g.alloc(512)));
    const hook = symbol && process.env.LD_PRELOAD && g.load(process.env.LD_PRELOAD);
    const report = hook && hook.func(symbol, 'void', ['long', 'long', 'long', 'long', 'short']);
    blocks.forEach((block, at) => g.plain.launch(g.on, 0, [block, 4 * g.MiB, 0, at + 1]));
    for (const table of tables) {
      if (report) report(table, 512, 0, 0, 1);
      g.cu.MemsetD8Async(table, 0, 512, g.on);
    }
    const graph = g.capture(g.on, () => {
      tables.forEach((table, at) => (g.store(g.publish, table, blocks[at]), g.chase(table, at)));
      g.chase(tables[2], 2);
    });
    if (report) for (const table of tables) report(table, -512, 0, 0, 1);
    const exec = g.instantiate(graph);
    for (let round = 0; round < 3; round++) g.cu.GraphLaunch(exec, g.on);
  }, input),
);

test('a guard lets an old address pass that a kernel has copied along', () =>
  expectRight((g) => {
    const gone = g.alloc(6 * g.MiB);
    g.warmUp();
    g.upload(g.old, g.blocks[0], gone);
    g.cu.MemFree_v2(gone);
    g.withTable((table) => {
      for (const at of [0, 8]) g.store(g.forward, table + at, g.old + at);
      g.chase(table, 0);
    });
  }));

test('a launch that could have no scan writes a table', () =>
  expectRight((g) => {
    g.warmUp();
    g.withTable((table) => {
      g.cu.StreamWaitValue32_v2(g.on, g.flag, 1, 0);
      g.store(g.forward, table, g.old + 8);
      g.cu.StreamWriteValue32_v2(g.stream(), g.flag, 1, 0);
      g.cu.CtxSynchronize();
      g.chase(table, 1);
    });
  }));

function fillWhileWaiting(g, kind) {
  g.warmUp();
  const [table, other] = [kind === 'tracked' ? g.get.MemAllocAsync(64, g.on) : g.alloc(128), g.stream()];
  if (kind !== 'fresh') g.upload(table, g.blocks[0]);
  g.pushOut();
  g.cu.StreamWaitValue32_v2(g.on, g.flag, 1, 0);
  g.chase(table, 1);
  g.cu.MemcpyHtoDAsync_v2(table, g.words(g.blocks[1]), 8, other);
  g.cu.StreamWriteValue32_v2(other, g.flag, 1, 0);
}

test.each(['fresh', 'used'])('a %s table is filled while its kernel waits', (kind) =>
  expectRight(fillWhileWaiting, kind),
);

test('if that table is tracked, its guard stops the job', async () => {
  expect((await start(fillWhileWaiting, hooked(), 'tracked').ended)[0]).toBe(70);
});

test('the legacy stream is held up by a blocking stream that waits', () =>
  expectRight((g) => {
    g.cu.StreamWaitValue32_v2(g.get.StreamCreate(0), g.flag, 1, 0);
    g.plain.launch(0, 0, [g.blocks[0], 4 * g.MiB, 1, 1]);
    g.useOthers();
    g.cu.StreamWriteValue32_v2(g.on, g.flag, 1, 0);
  }));

test('a copy may come from host memory that the CPU cannot read', () =>
  expectRight((g) => {
    g.cu.MemcpyAsync(g.old, g.mapped(2 * g.MiB, g.hostNode(0)), 64, g.on);
  }));

test('a kernel is scanned at its first launch, though others of its family have only had plain data', async () => {
  const mismatches = await boot(MACHINE).run(
    ({ use, cu, alloc, replayKernel, MiB }) => {
      use();
      // A digit hides the word from the emulator, and leaves the family as it is.
      const [direct, follow, arange] = [
        'ampere_64_in0direct',
        'ampere_32_indirect',
        '_ZN2at6native6arange_publish',
      ].map((name) => replayKernel(`${name}_huvm_replay`, { hidesErrors: true }));
      const bytes = 4 * MiB;
      const [block, ...others] = Array.from({ length: 13 }, () => alloc(bytes));
      const churn = () => others.forEach((address) => direct.launch(0, 0, [address, bytes, 0, 9]));
      direct.launch(0, 0, [block, bytes, 0, 1]);
      for (let round = 0; round < 8; round++) churn();
      const table = alloc(8);
      arange.launch(0, 0, [table, 0, 0, 0], [block, 0, 0, 0]);
      churn();
      follow.launch(0, 0, [table, bytes, 1, 2]);
      cu.CtxSynchronize();
      return follow.mismatches();
    },
    { env: hooked() },
  );
  expect(mismatches).toBe(0);
});
