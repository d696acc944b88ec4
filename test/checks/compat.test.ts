// The matrix itself needs a real GPU. This holds its runner and its judging to account on the emulator.
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { CASES } from '../../checks/compat/cases.js';
import { judge } from '../../checks/compat/judge.js';
import { packageRoot, script } from '../../src/paths.js';
import { GiB } from '../../src/sizes.js';
import { runBesideDaemon, scratchFile, smallTrace } from '../support/replays.js';

async function check(words: string[], variables = {}) {
  const out = scratchFile('out');
  const python = join(import.meta.dirname, 'stand-in-case.mjs');
  const command = [process.execPath, script('checks/compat/main.js'), '--out', out, '--python', python, ...words];
  const { failure, lines } = await runBesideDaemon({ command, env: { TRACE: smallTrace(), ...variables } });
  const { rows } = JSON.parse(readFileSync(join(out, 'results.json'), 'utf8'));
  return { failure, lines, rows: Object.fromEntries(rows.map((row) => [row.name, row])) };
}

const faultsOf = ({ findings }) => findings.filter(({ ok }) => !ok).map(({ what }) => what);

test('a right run that pages passes, also alone on the card, and a wrong one fails', async () => {
  const { failure, lines, rows } = await check(['auto', 'graph', 'fused'], { WRONG: 'fused' });
  expect(failure).toMatch(/status 1/);
  expect([rows.auto, rows.graph, rows.fused].map(faultsOf)).toEqual([[], [], ['bit-identical, as native runs are']]);
  expect(lines.join('\n')).toMatch(/`--allocator auto` \| 1.6x \| .* evicted \| .* \| bit-identical \|/);
});

test('a run without paging fails', async () => {
  const { rows } = await check(['auto'], { TRACE: smallTrace(2) });
  expect(faultsOf(rows.auto)).toEqual(['peak / budget', 'MiB evicted']);
});

test('a run that hangs is stopped', async () => {
  const { rows } = await check(['auto', '--timeout=1', '--jobs=3'], { HANGS: 'plain' });
  expect(faultsOf(rows.auto)).toEqual(['natively it was stopped']);
});

const counters = { peakBytes: GiB, evictedBytes: GiB, hostBytes: GiB, faults: 1 };
const run = (lines: string[], rest = {}) => ({ lines, stderr: '', seconds: 1, counters, ...rest });
const results = (...values: number[]) => run(values.map((value) => `result ${value} ${value} 1`));

test.each([
  ['within the noise', [1.00005], [1], [1.00001], true],
  ['beyond the noise', [1.0002], [1], [1.00001], false],
  ['not a number', [NaN], [1], [1.00001], false],
  ['the same as native runs that are far apart', [1], [1], [2], false],
  ['the same as native runs that are not finite', [NaN], [NaN], [NaN], false],
  ['cut short', [1], [1, 2], [1, 2], false],
  ['absent', [], [], [], false],
])('results that are %s', (_, own, first, second, ok) => {
  const judged = judge(CASES.auto, results(...own), [results(...first), results(...second)]);
  expect(faultsOf(judged).length === 0).toBe(ok);
});

test.each([0, 2 * GiB])('a graph with %d bytes on the card fails', (cardBytes) => {
  const judged = judge(CASES.graph, { ...results(1), cardBytes }, [results(1), results(1)]);
  expect(faultsOf(judged)).toEqual(['MiB on the card, by NVML']);
});

test('a hidden pointer must be stopped, and by name', () => {
  const faults = (failure, stderr) => faultsOf(judge(CASES.trial, run([], { failure, stderr }), [])).length;
  expect(faults('exited with status 70: …', 'huvm: stopping the job: _Z13addRememberedPj used memory')).toBe(0);
  expect(faults('exited with status 70: …', 'huvm: stopping the job: _Z4stirPj used memory')).toBe(1);
  expect(faults(undefined, '')).toBe(2);
});

test('a case about remaking fails unless something was remade', () => {
  const faults = (remadeBytes: number) => {
    const paged = { ...results(1), counters: { ...counters, remadeBytes } };
    return faultsOf(judge(CASES['remake-dropout'], paged, [results(1), results(1)]));
  };
  expect([faults(0), faults(GiB)]).toEqual([['MiB remade'], []]);
});

test('a case that may fail must end with the advice, and not only start with it', () => {
  const advice = 'huvm: try --allocator keep';
  const faults = (stderr: string) =>
    faultsOf(judge(CASES.profiler, run([], { failure: 'exited', stderr }), [results(1), results(1)])).length;
  expect(faults(`AssertionError\n${advice}\nhuvm: peak 1 GiB\n`)).toBe(0);
  expect(faults(`${advice}\nAssertionError\nhuvm: peak 1 GiB\n`)).toBe(1);
});

test('a shipped test whose outcome differs is named, unless it differs natively too', () => {
  const tests = (...failing: number[]) =>
    run(Array.from({ length: 12 }, (_, at) => `test ${failing.includes(at) ? 'failed' : 'passed'} t${at}`));
  const row = CASES['numba-tests'];
  expect(faultsOf(judge(row, tests(3, 4), [tests(), tests(4)]))).toEqual(['outcomes of 11 that differ (t3)']);
  expect(faultsOf(judge(row, tests(1, 2, 3), [tests(1, 2, 3), tests(1, 2, 3)]))).toEqual(['tests that pass natively']);
  expect(faultsOf(judge(row, run([]), [run(['missing numba_cuda']), run([])]))).toEqual([
    'not run: numba_cuda is not installed',
  ]);
});

test('every case has its program', () => {
  const files = Object.values(CASES).map(({ program }) => join(packageRoot, 'checks/compat/cases', program[0]));
  expect(files.filter((file) => !existsSync(file))).toEqual([]);
});
