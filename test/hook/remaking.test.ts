// Dropping blocks and making them again, with the real hook and the real daemon's plans.
import { execFileSync } from 'node:child_process';
import { describe, expect, test } from 'vitest';
import { PYTORCH_REPORT } from '../../bench/replayer/segments.js';
import { countBetween, findSteps } from '../../src/bench/measure.js';
import { ask } from '../../src/daemon/client.js';
import { renderMetrics } from '../../src/metrics/render.js';
import { MiB } from '../../src/sizes.js';
import { traceOf } from '../../src/trace/from-records.js';
import { readTrace } from '../../src/trace/read.js';
import { listenForHooks } from '../../src/trace/recording.js';
import { peakBytes } from '../../src/trace/trace.js';
import { writeTrace } from '../../src/trace/write.js';
import { boot } from '../emulator/machine.js';
import { HUVM, scratchFile } from '../support/replays.js';
import { hooked, MACHINE, withDaemon } from './support.js';
import { train } from './training.js';

const RIGHT = { wrong: 0, extraCounts: 0 };
const ELEMENTWISE = '_ZN2at6native29vectorized_elementwise_kernel';
const NORM = '_ZN2at6native28vectorized_layer_norm_kernel';
/** On the default link, moving the blocks is about as fast as remaking them for some quirks, and a plan may do either. */
const SLOW_LINK = { hostRate: '10GB' };

/** The job needs about 230 MiB. */
async function start(input: object, more: object = {}, card: object = {}) {
  const { gpu, daemon, socket, env } = await withDaemon(card);
  const recorder = scratchFile('recorder');
  let records = [];
  const close = await listenForHooks(recorder, (recording) => (records = recording.records));
  const job = gpu.start(train, { env: { ...env, HUVM_RECORDER: recorder, HUVM_GPU_MEMORY: '160m', ...more }, input });
  const ended = Promise.all([job.ended, job.stderr]).then(async ([[status], stderr]) => {
    await close();
    const { from, to, ms } = findSteps(records).at(-2) ?? { from: 0, to: 0 };
    return {
      status,
      stderr,
      records,
      steady: { ms, ...countBetween(records, from, to) },
      all: countBetween(records, 0, Infinity),
    };
  });
  return { ...job, daemon, socket, ended };
}

async function run(input: object, more?: object, card?: object) {
  const job = await start(input, more, card);
  return { result: await job.next(), ...(await job.ended) };
}

/** The names of the kernels that the hook, in the end, held to be repeatable. */
function repeatableKernels(records): string[] {
  const names = new Map(records.filter(({ type }) => type === 'kernel').map(({ kernel, name }) => [kernel, name]));
  const latest = new Map(records.filter(({ type }) => type === 'launch').map((launch) => [launch.kernel, launch]));
  return [...latest.values()].filter(({ repeatable }) => repeatable).map(({ kernel }) => names.get(kernel));
}

test('a steady step that remakes blocks is faster, and neither faults nor maps', async () => {
  const [auto, off] = await Promise.all(
    ['auto', 'off'].map((HUVM_RECOMPUTE) => run({}, { HUVM_RECOMPUTE, HUVM_RECORDER_TIMED: '1' })),
  );
  expect([auto.result, off.result]).toEqual([RIGHT, RIGHT]);
  expect(auto.steady).toMatchObject({ faults: 0, mappingCalls: 0 });
  expect(auto.steady.remadeBytes).toBeGreaterThan(0);
  expect(auto.steady.ms).toBeLessThan(off.steady.ms);
  expect(auto.stderr).toMatch(/; remade [\d.]+ MiB in about \d+ ms;/);
  expect(off.all.reruns).toBe(0);
});

test('a step in a graph remakes as much as one with no graph, and neither faults nor maps', async () => {
  const [plain, graph] = await Promise.all(
    [{}, { inGraph: true }].map((quirks) => run(quirks, { HUVM_RECORDER_TIMED: '1' })),
  );
  expect(graph.result).toEqual(RIGHT);
  expect(graph.steady).toMatchObject({ faults: 0, mappingCalls: 0, remadeBytes: plain.steady.remadeBytes });
});

test('a job that borrows nothing still remakes', async () => {
  expect((await run({}, { HUVM_POLICY: 'no-borrow' })).all.remadeBytes).toBeGreaterThan(0);
});

test.each([
  ['a job that fits', { HUVM_GPU_MEMORY: '512m' }],
  ['a lesser policy', { HUVM_POLICY: 'one-stage' }],
])('%s learns nothing', async (_, env) => {
  const { result, records } = await run({ steps: 6 }, env);
  const launches = records.filter(({ type }) => type === 'launch');
  expect(result).toEqual(RIGHT);
  expect(launches.length).toBeGreaterThan(400);
  expect(launches.filter(({ names, writes, repeatable }) => repeatable || writes.length < names.length)).toEqual([]);
});

describe.each([
  ['a kernel has two outputs, as dropout has', { dropout: true }],
  ["a kernel updates a small allocation, as batch norm's statistics are", { countsIn: 'card' }],
  ['an elementwise kernel changes a block in place', { inPlace: ELEMENTWISE }],
  ['such a kernel changes nothing until a late step', { inPlace: ELEMENTWISE, changesIn: [12] }],
  ['such a kernel changes nothing for a while', { inPlace: ELEMENTWISE, changesIn: [0, 1, 12] }],
  ['a kernel uses its workspace only for sizes that come late', { spillsFrom: 11 }],
  ["a kernel's limit on shared memory is lowered", { upset: 'lower limit' }],
  ['a block is filled to a length that changes', { fillsPartFrom: 9 }],
  ['a kernel that is taken to fill its output does not', { quickName: NORM, steps: 20 }],
  ['a copy fills a block whose size is no multiple of 16', { clones: true, steps: 16 }],
  ['a copy reads a block that nothing has written', { emptyBytes: 8 << 20 }],
  ['a copy reads a small allocation that nothing has written', { emptyBytes: 64 }],
  ['an elementwise kernel has only ever written what was there', { refills: ELEMENTWISE }],
  ['such a kernel also reads a weight', { refills: ELEMENTWISE, refillsFromWeight: true }],
  ['a late kernel of a family uses its workspace', { quickName: 'ampere_128x64', relative: 'ampere_32x32', steps: 16 }],
  // All blocks are back after the first pass, so drops take little off the peak. They pay only if it nearly fits.
  ['there are two backward passes', { retains: true }, { HUVM_GPU_MEMORY: '208m' }],
  ['the optimizer steps during the backward pass', { updatesInBackward: true }],
  ['an optimizer that has looked idle changes the inputs', { idleSteps: 12, upset: 'early update' }],
  ['the inputs are freed', { upset: 'inputs freed' }],
  ['an exception ends a step', { upset: 'exception' }],
  ['a kernel is unloaded', { upset: 'unload' }],
  ['a graph has copies', { inGraph: true, clones: true }],
  ['a graph changes blocks in place', { inGraph: true, inPlace: ELEMENTWISE }],
  ['a graph reads small allocations that nothing has written', { inGraph: true, emptyBytes: 64 }],
  ['a stream waits for a value', { upset: 'wait' }],
])('when %s', (_, quirks, env?) => {
  test('blocks are remade, and right', async () => {
    const { result, status, all } = await run(quirks, env, SLOW_LINK);
    expect({ ...result, status }).toEqual({ ...RIGHT, status: 0 });
    expect(all.remadeBytes).toBeGreaterThan(0);
  });
});

test.each([false, true])(
  'a kernel that is also given its fresh output as an input (%s) needs zeros',
  async (showsOutput) => {
    const { records } = await run({ quickName: NORM, showsOutput, steps: 5 });
    expect(records.some(({ lean }) => lean)).toBe(!showsOutput);
  },
);

describe("with PyTorch's own allocator, where small tensors share segments", () => {
  const reportsTo = PYTORCH_REPORT;

  test('a steady step remakes blocks, and neither faults nor maps', async () => {
    const { result, steady, records } = await run({ reportsTo });
    expect({ ...result, ...steady }).toMatchObject({ ...RIGHT, faults: 0, mappingCalls: 0 });
    expect(steady.remadeBytes).toBeGreaterThan(0);
    // A trace knows only the segments.
    const file = scratchFile('job.trace');
    writeTrace(file, traceOf(records), 'a test');
    expect(peakBytes(readTrace(file))).toBe((25 * 8 + 24 + 2) * MiB);
  });

  test.each([
    { countsIn: 'card' },
    { emptyBytes: 64 },
    { idleSteps: 12, upset: 'early update', biasReadsWeight: true },
    { upset: 'padded update', biasReadsWeight: true },
    { upset: 'padded update', biasReadsWeight: true, gaps: true },
    { upset: 'weights replaced', biasReadsWeight: true },
    { upset: 'weights replaced', biasReadsAll: true },
    { upset: 'other stream', biasReadsAll: true },
    { upset: 'table update', biasReadsWeight: true },
    { upset: 'inputs shared' },
    { upset: 'inputs freed' },
    { upset: 'exception' },
  ])('blocks are remade, and right, with %j', async (quirks) => {
    const { result, status, all } = await run({ reportsTo, ...quirks }, {}, SLOW_LINK);
    expect({ ...result, status }).toEqual({ ...RIGHT, status: 0 });
    expect(all.remadeBytes).toBeGreaterThan(0);
  });

  test.each([{}, { biasReadsWeight: true, inPlace: ELEMENTWISE }])(
    'a step in a graph is right, with %j',
    async (quirks) => {
      const { result, status } = await run({ reportsTo, inGraph: true, ...quirks });
      expect({ ...result, status }).toEqual({ ...RIGHT, status: 0 });
    },
  );

  test('a job that frees its segments and goes idle gives their memory back', async () => {
    // Only recipes can keep a freed segment. And in lockstep, no time passes without launches.
    const input = { reportsTo, upset: 'all freed', biasReadsAll: true, asksForMore: true };
    const job = await start(input, { HUVM_LOCKSTEP: undefined }, SLOW_LINK);
    const context = async () => (await ask(job.socket, 'status')).jobs[0].contexts[0];
    for (await job.next(); (await context()).remadeBytes === 0; await job.next()) job.child.stdin.write('+');
    job.child.stdin.write('.');
    await job.next();
    const cardMiB = async () => (await context()).cardBytes / MiB;
    // One segment of 2 MiB is live. Small allocations keep a frame, and a sixteenth of the budget to spare. The weights
    // had 24 MiB.
    await expect.poll(cardMiB, { timeout: 10_000 }).toBeLessThanOrEqual(2 + 2 + 10);
    job.child.stdin.end();
    expect(await job.next()).toEqual(RIGHT);
  });

  test('a kernel that reads a lodger larger than a frame is not run again', async () => {
    const { result, records } = await run({ reportsTo, steps: 6, weightBytes: 4 * MiB, biasReadsWeight: true });
    expect(result).toEqual(RIGHT);
    expect(repeatableKernels(records)).not.toContain('_ZN2at6native4bias_huvm_replay');
  });

  test('a kernel that writes to a neighbour of its tensors is not run again', async () => {
    const { result, records } = await run({ reportsTo, countsIn: 'secret' });
    expect(result).toEqual(RIGHT);
    expect(repeatableKernels(records)).not.toContain('_ZN2at6native4norm_huvm_replay');
  });
});

test('status and the metrics show what was remade, and dropped blocks outlast their daemon', async () => {
  const job = await start({ upset: 'pause' });
  await job.next();
  const status = await ask(job.socket, 'status');
  const metrics = await renderMetrics(status);
  for (const name of ['remade_bytes', 'reruns', 'remake_seconds']) {
    expect(Number(RegExp(`^huvm_job_${name}_total.* (.*)$`, 'm').exec(metrics)[1]), name).toBeGreaterThan(0);
  }
  const env = { ...process.env, HUVM_SOCKET: job.socket };
  const table = execFileSync(HUVM[0], [HUVM[1], 'status'], { env, encoding: 'utf8' });
  expect(table).toMatch(/; remade [\d.]+ [MG]iB in [\d.]+ s/);
  await job.daemon.stop('SIGKILL');
  job.child.stdin.end();
  expect(await job.next()).toEqual(RIGHT);
  expect((await job.ended).all.remadeBytes).toBeGreaterThan(0);
});

test.each([
  ['comes from torch.compile', { quickName: 'triton_poi_fused' }, true],
  ['is written by hand in Triton', { quickName: 'triton_norm' }, false],
  ["is cuBLAS's, and scribbles in its workspace", { quickName: 'nvjet_', scribbles: true }, true],
  ['is no product, and writes to a long-lived block', { quickName: '_ZN2at6native4norm', scribbles: true }, false],
  ["is an optimizer's", { quickName: '_ZN2at6native25multi_tensor_apply_kernel' }, false],
  ['is of no known library', { quickName: 'own' }, false],
  ['counts its launches in pinned memory', { quickName: '_ZN2at6native4norm', countsIn: 'pinned' }, false],
  ['counts them where no argument points', { quickName: '_ZN2at6native4norm', countsIn: 'secret' }, false],
  ['adds to a block, as index_add_ does', { inPlace: '_ZN2at6native19indexFuncLargeIndex' }, false],
])('whether a kernel that %s is run again', async (_, quirks, isRepeatable) => {
  const { result, records } = await run({ steps: 10, ...quirks });
  expect(result).toEqual(RIGHT);
  const name = quirks.inPlace ?? quirks.quickName;
  expect(repeatableKernels(records).some((kernel) => kernel.startsWith(name))).toBe(isRepeatable);
});

test('a recipe that fails its rehearsal is never used', async () => {
  const { result, records, status } = await run({ steps: 24, quickName: '_ZN2at6native6random' });
  expect({ ...result, status }).toEqual({ ...RIGHT, status: 0 });
  expect(records.some(({ type, bytes }) => type === 'remade' && bytes === 0)).toBe(true);
  expect(repeatableKernels(records)).not.toContain('_ZN2at6native6random_huvm_replay');
});

test('a kernel that begins to write its input stops the job', async () => {
  const job = await start(
    { steps: 20, writesInputAfter: 130, keepsInputs: true, quickName: '_ZN2at6native5count' },
    { HUVM_GPU_MEMORY: '200m' },
  );
  const { status, stderr } = await job.ended;
  expect(stderr).toMatch(/stopping the job: _ZN2at6native\w+ did not do the same .*--recompute off/);
  expect(status).toBe(70);
});

test('the checksums that the hook leaves in freed memory are too large to look like addresses', async () => {
  const upperHalves = await boot(MACHINE).run(
    ({ use, cu, alloc, read, replayKernel, MiB }) => {
      use();
      const [kernel, bytes] = [replayKernel(), 4 * MiB];
      const blocks = Array.from({ length: 12 }, () => alloc(bytes));
      for (let version = 1; version < 8; version++) {
        blocks.forEach((block) => kernel.launch(0, 0, [block, bytes, version - 1, version]));
        cu.CtxSynchronize();
      }
      // New small allocations get the places of the samples' checksums.
      const left = [...Array(8)].map(() => read(alloc(512), 64));
      return left.flatMap((data) => [8, 24].map((at) => Number(data.readBigUInt64LE(at)))).filter((word) => word > 0);
    },
    { env: hooked() },
  );
  expect(upperHalves.length).toBeGreaterThan(0);
  expect(Math.min(...upperHalves)).toBeGreaterThan(2 ** 48);
});
