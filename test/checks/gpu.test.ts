// The checks themselves need a real GPU. This holds their machinery to account on the emulator.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { kernelReports } from '../../checks/gpu/kernels.js';
import { judged } from '../../checks/gpu/reached.js';
import { parseHexFloat } from '../../checks/gpu/run.js';
import { loadMachine } from '../../src/emulator/index.js';
import { script } from '../../src/paths.js';
import { remakableTrace, runBesideDaemon, scratchFile, smallTrace } from '../support/replays.js';

async function check(names: string[], variables = {}) {
  const out = scratchFile('out');
  const python = join(import.meta.dirname, 'stand-in-job.mjs');
  const command = [process.execPath, script('checks/gpu/main.js'), '--out', out, '--python', python, ...names];
  const env = { TRACE: smallTrace(), ...variables };
  const { failure } = await runBesideDaemon({ command, env });
  return { failure, ...JSON.parse(readFileSync(join(out, 'results.json'), 'utf8')) };
}

test('a check fails when a loss differs in its last bit, and the others go on with the same native run', async () => {
  const { failure, card, findings, scenes } = await check(['deep', 'resnet101:native:--steps=64'], { DRIFT: '1' });
  expect(failure).toMatch(/status 1/);
  expect(card.hostRate / 55e9).toBeCloseTo(1, 1);
  expect(findings.filter(({ what }) => what.includes('bit-identical')).map(({ ok }) => ok)).toEqual([false, false]);
  expect(findings.at(-1)).toMatchObject({ check: 'resnet101:native:--steps=64', what: 'ms a step' });
  expect(scenes).toHaveLength(4);
});

test('a job that dies on a crowded card trains under plain huvm run', async () => {
  const { failure, findings } = await check(['crowded'], { TRACE: smallTrace(200) });
  expect(findings.slice(0, 2)).toMatchObject([{ ok: true }, { ok: true }]);
  expect(failure).toBeUndefined();
});

test('the checks that steer a job see it obey', async () => {
  const { findings, scenes } = await check(['revoke', 'suspend', 'share'], { TRACE: smallTrace(100) });
  expect(scenes.flatMap(({ failure }) => failure ?? [])).toEqual([]);
  const verdicts = (pattern: RegExp) => findings.filter(({ what }) => pattern.test(what)).map(({ ok }) => ok);
  expect(verdicts(/bit-identical/)).toEqual([true, true, true, true]);
  expect(verdicts(/is held|both page|grows again/)).toEqual([true, true, true, true]);
  expect(scenes.find(({ name }) => name === 'revoke').figures.returns).toBeGreaterThan(0);
});

test('a job is suspended while it remakes blocks', async () => {
  const { findings } = await check(['suspend-dropped'], { TRACE: remakableTrace() });
  expect(findings).toMatchObject([{ ok: true }, { what: expect.stringMatching(/were remade/), ok: true }]);
});

test('a soak goes through its rounds with native losses, and notices a leak', async () => {
  const { findings, scenes } = await check(['soak', '--soak=3'], { TRACE: smallTrace(100), LEAK: '1' });
  expect(scenes.flatMap(({ failure }) => failure ?? [])).toEqual([]);
  const verdicts = (pattern: RegExp) => findings.filter(({ what }) => pattern.test(what)).map(({ ok }) => ok);
  expect(verdicts(/losses|seconds|borrowed nothing|frames/)).toEqual(Array(5).fill(true));
  // Phases this short end before a new plan comes, so the job need not borrow in every round.
  expect(Number(findings.find(({ what }) => what.startsWith('restarted: times')).value)).toBeGreaterThan(0);
  expect(verdicts(/descriptors/)).toEqual([false]);
  const [soaked, native] = scenes.at(-1).runs.map((run) => run.losses.length);
  expect(native).toBe(soaked);
});

test('the check of verdicts reads an estimate from each of its runs', async () => {
  const { findings } = await check(['verdict=resnet101'], { TRACE: smallTrace(100) });
  // The stand-in times its steps in real time, so only the estimates mean anything here.
  const [host, loopback, inPlace] = findings.flatMap(({ what, value }) =>
    /estimated/.test(what) ? Number(value) : [],
  );
  expect(
    [host, loopback, inPlace].every((percent) => percent > 0),
    JSON.stringify(findings),
  ).toBe(true);
});

test('a figure fails when it falls behind what was reached, and not when it only misses its goal', () => {
  expect(judged('step / bound', 'llama', 2.2, 1.5)).toMatchObject({ ok: true, goal: '<= 1.5, missed' });
  expect(judged('step / bound', 'resnet101', 1.4, 1.5)).toMatchObject({ ok: false, goal: '<= 1.5, met' });
  const passes = (name, shares) => shares.map((share) => judged('share of native speed', name, share, 0.95).ok);
  expect(passes('resnet101:1.5:loopback', [0.92, 0.85, NaN])).toEqual([true, false, false]);
  expect(passes('bert:1.5:remake', [0.77, 0.75])).toEqual([true, false]);
  // This job waits for the CPU, so another host may be much slower.
  expect(passes('maskrcnn:1.5:remake', [0.63, 0.61])).toEqual([true, false]);
  // No figure is listed for this run, so its goal counts.
  expect(passes('lora:fits:remake', [0.96, 0.94])).toEqual([true, false]);
});

test("Python's hex floats are read exactly", () => {
  expect(['0x1.999999999999ap-4', '-0x1.8000000000000p+1', 'nan'].map(parseHexFloat)).toEqual([0.1, -3, NaN]);
});

test("the emulator's scan kernel reports what the PTX does on a card", async () => {
  const [quiet, block] = [{ hits: 0, misses: 0, alarm: 0, killsContext: false, sum: 0 }, 2 ** 26];
  expect(await kernelReports('scan', { machine: loadMachine('h200') })).toEqual({
    'no words': quiet,
    'the first and the last word': { ...quiet, hits: 2, sum: 2 * block + 1 },
    'the ends of the space': { ...quiet, hits: 2, misses: 2, sum: 2 ** 35 - 1 },
    'the ends of known extents': { ...quiet, hits: 2, sum: 2 * (block + 127 * 4096) + 15 },
    'more words than threads': { ...quiet, hits: 701, misses: 699_300, sum: 701 * (block + 350_000) },
    'more hits than fit': { ...quiet, hits: 70_000, sum: 65_536 * block },
    'a guard with nothing to say': quiet,
    'a guard that fires': { ...quiet, alarm: 7, killsContext: true },
  });
});

const noise = (index) => (2n * index + 1n) ** 5n * 0x2545f4914f6cdd1dn;

/** Pinned memory of zeros, with those bytes of the noise from its second byte on. */
function carried(offset, bytes) {
  const source = new Uint8Array(BigUint64Array.from({ length: 128 }, (_, at) => noise(BigInt(at))).buffer);
  const target = new BigUint64Array(2 + (bytes >> 3));
  new Uint8Array(target.buffer).set(source.subarray(offset, offset + bytes), 1);
  return [...target].map((word) => word.toString(16));
}

/** The sum as checksums_abi.h defines it, of the words that the cases use. */
function checksumOf(pairs: number): string[] {
  const word = (value: bigint) => BigInt.asUintN(64, value);
  let [low, high] = [0n, 0n];
  for (let index = 0n; index < 2 * pairs; index++) {
    const [tile, row, column] = [index / 2048n, (index / 512n) % 4n, (index / 2n) % 256n];
    const factor = 0xfedcba9876543211n * (2n * (2n * row + (index % 2n)) + 3n);
    let key = word(0xfedcba9876543211n + (256n * tile + column) * 0x9e3779b97f4a7c15n);
    key = word((key ^ (key >> 30n)) * 0xbf58476d1ce4e5b9n);
    key = word((key ^ (key >> 27n)) * 0x94d049bb133111ebn);
    const product = word(noise(index)) * word(((key ^ (key >> 31n)) | 1n) * factor);
    [low, high] = [word(low + product), word(high + (product >> 64n))];
  }
  return [low.toString(16), high.toString(16)];
}

test("the emulator's checksum kernels do what their interface says", async () => {
  expect(await kernelReports('checksum', { machine: loadMachine('h200') })).toEqual({
    'a sum of one pair': checksumOf(1),
    'a sum of more pairs than threads': checksumOf(70_001),
    'sums of very different sizes': [2, 16_384, 257].flatMap(checksumOf),
    'sums that end at a tile, or have none': [0, 1024, 1025].flatMap(checksumOf),
    'a comparison': { results: [0, 8, 9], killsContext: false },
    'a comparison that would hold its stream, of equals': { results: [0], killsContext: false },
    'a copy that is not needed': { wordsCopied: 0 },
    'a copy that is needed': { wordsCopied: 20_002 },
    'a carry of one byte': carried(0, 1),
    'a carry of more bytes than a block has threads': carried(3, 301),
    'a comparison that holds its stream': { results: [0, 8], killsContext: true },
  });
});
