import { existsSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { drawChart } from '../../src/bench/chart.js';
import { speedText } from '../../src/bench/results.js';
import { loadScenario } from '../../src/bench/scenario.js';
import { replayerCommand } from '../../src/bench/workloads.js';
import { loadMachine } from '../../src/emulator/index.js';
import { MiB } from '../../src/sizes.js';
import { readTrace } from '../../src/trace/read.js';
import { countSteps, peakBytes } from '../../src/trace/trace.js';
import { HUVM, huvm, remakableTrace, runBesideDaemon, scratchFile, smallTrace } from '../support/replays.js';

function bench(...args: string[]) {
  const { status, stdout, stderr } = huvm('bench', '--json', ...args);
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout);
}

test('what --record writes of a paging job, bench replays, with the stalls left out', async () => {
  const [trace, recorded, timeline] = [smallTrace(), scratchFile('job.trace.gz'), scratchFile('job.json')];
  const flags = ['--gpu-memory', '512m', '--record', recorded, '--timeline', timeline];
  const { failure } = await runBesideDaemon({ command: [...HUVM, 'run', ...flags, '--', ...replayerCommand(trace)] });
  expect(failure).toBeUndefined();
  expect(peakBytes(readTrace(recorded))).toBe(peakBytes(readTrace(trace)));
  const names = JSON.parse(readFileSync(timeline, 'utf8')).traceEvents.map(({ args }) => args?.name);
  expect(names).toEqual(expect.arrayContaining(['kernels: stream 0', 'PCIe: host to card', 'stalls', 'faults']));

  const { clock, results } = bench('--emulate', 'h200', '--trace', recorded);
  const [demand, full] = results;
  expect(clock).toBe('emulated');
  expect(demand).toMatchObject({ workload: 'job', policy: 'demand', oversubscription: 1.5, verified: true });
  expect(full).toMatchObject({ policy: 'full', verified: true, faults: 0, mappingCalls: 0 });
  expect(full.stepMs).toBeLessThan(demand.stepMs);
  expect(full.nativeMs / 24).toBeCloseTo(1, 1);
  expect(demand.faults).toBeGreaterThan(0);
  expect(full.stepMs).toBeGreaterThanOrEqual(full.boundMs);
});

test('a recording says what its launches write, and bench shows what remaking gains with it', async () => {
  const [recorded, timeline] = [scratchFile('job.trace'), scratchFile('job.json')];
  const job = replayerCommand(remakableTrace());
  const command = [...HUVM, 'run', '--record', recorded, '--', ...job];
  expect((await runBesideDaemon({ command })).failure).toBeUndefined();
  const flags = ['--policy', 'full', '--recompute', 'auto,off', '--oversubscription', '2', '--timeline', timeline];
  const [auto, off] = bench('--emulate', 'h200', '--trace', recorded, ...flags).results;
  expect(auto).toMatchObject({ recompute: 'auto', verified: true, faults: 0, mappingCalls: 0 });
  expect(off).toMatchObject({ recompute: 'off', verified: true, remadeBytes: 0, reruns: 0 });
  expect(auto.reruns).toBe((2 * auto.remadeBytes) / (64 * MiB));
  expect(auto.stepMs).toBeLessThan(0.75 * off.stepMs);
  expect(readFileSync(timeline.replace('job.json', 'job.job-full-2x.json'), 'utf8')).toContain('"remaking"');
});

test('a job that is killed still leaves a trace', async () => {
  const recorded = scratchFile('killed.trace');
  const job = replayerCommand(smallTrace(), '--progress', '--repeats=100000');
  let steps = 0;
  const { failure } = await runBesideDaemon({
    command: [...HUVM, 'run', '--record', recorded, ...job],
    onLine: (_, child) => ++steps === 2000 && child.kill('SIGKILL'),
  });
  expect(failure).toMatch(/SIGKILL/);
  expect(countSteps(readTrace(recorded).repeat)).toBe(3);
});

test('a scenario runs its jobs together: a borrower uses a busy donor, whose own job keeps its speed', () => {
  const trace = smallTrace();
  const jobs = [
    { name: 'borrower', trace, gpu: 0, oversubscription: 1.5 },
    { trace, gpu: 1, startMs: 50, repeats: 10 },
  ];
  const file = scratchFile('scenario.json', JSON.stringify({ machine: 'hgx-h200', donors: [1], jobs }));
  const [borrower, donor] = bench('--scenario', file, '--policy', 'demand-peer').results;
  expect(borrower).toMatchObject({ workload: 'borrower', verified: true, bytes: { fromHost: 0 } });
  expect(borrower.bytes.fromPeer).toBeGreaterThan(0);
  expect(donor).toMatchObject({ workload: 'small on GPU 1', verified: true, faults: 0 });
  expect(donor.stepMs / donor.nativeMs).toBeLessThan(1.02);
});

test.each([
  ['{"jobs": [\n{"trace": "vgg16", "gpus": 0}]}', /s.json:2: jobs.0: .*"gpus"/],
  ['{"jobs": [{"trace": "vgg16", "gpu": 1}]}', /s.json: there is no GPU "1"/],
  ['{"jobs": [{"trace": "vgg16", "gpu": 0}, {"trace": "vgg16", "gpu": 0}]}', /two jobs are called "vgg16 on GPU 0"/],
])('the scenario %j is refused', (text, message) => {
  expect(() => loadScenario(scratchFile('s.json', text), loadMachine('h200'))).toThrow(message);
});

test('a real command is timed by its period, and agrees with its trace', () => {
  // Under a plan, since without one no two steps are alike.
  const trace = smallTrace(60);
  const flags = ['--emulate', 'h200', '--policy', 'full', '--trace', trace];
  const { results } = bench(...flags, '--', ...replayerCommand(trace, '--warmup=20'));
  const [replayed, command] = results;
  expect(command.verified).toBeNull();
  expect(command.nativeMs / replayed.nativeMs).toBeCloseTo(1, 1);
  expect(command.stepMs / replayed.stepMs).toBeCloseTo(1, 1);
  expect(command.bytes.fromHost / replayed.bytes.fromHost).toBeCloseTo(1, 1);
});

test('several oversubscriptions give a curve, a report and a timeline each', () => {
  const [html, svg, timeline] = ['a.html', 'a.svg', 'a.json'].map((name) => scratchFile(name));
  const trace = scratchFile('<script>&.trace', readFileSync(smallTrace(), 'utf8'));
  const flags = ['--policy', 'demand', '--oversubscription', '1.25,2x', '--html', html, '--svg', svg];
  const { results } = bench('--emulate', 'h200', '--trace', trace, '--timeline', timeline, ...flags);
  expect(results.map(({ oversubscription }) => oversubscription)).toEqual([1.25, 2]);
  expect(results[1].stepMs).toBeGreaterThan(results[0].stepMs);
  const page = readFileSync(html, 'utf8');
  expect(page).toContain(readFileSync(svg, 'utf8'));
  expect(page).toContain(`<td>${results[1].stepMs.toFixed(1)}</td>`);
  expect(page).not.toMatch(/<script|\b(src|href)=/);
  expect(existsSync(timeline.replace('a.json', 'a.-script-demand-2x.json'))).toBe(true);
});

test('a target speed gives a budget that reaches it, where 2% less does not', () => {
  const flags = ['--emulate', 'h200', '--trace', smallTrace(8), '--repeats', '1'];
  const [found] = bench(...flags, '--target-speed', '80%').results;
  expect(found).toMatchObject({ policy: 'full', targetSpeed: 80, peakBytes: 544 * MiB, verified: true });
  const sizes = [found.budgetBytes, Math.floor(found.budgetBytes / 1.02)];
  const [enough, short] = bench(...flags, '--policy', 'full', '--gpu-memory', sizes.join()).results;
  expect([enough.budgetBytes, short.budgetBytes]).toEqual(sizes);
  expect(enough.nativeMs / enough.stepMs).toBeGreaterThanOrEqual(0.8);
  expect(short.nativeMs / short.stepMs).toBeLessThan(0.8);
  expect(Math.abs(enough.estimatedSpeed - enough.nativeMs / enough.stepMs)).toBeLessThan(0.1);
});

test('a report opens with its answer, sets the host alone beside peers, and keeps its colours', () => {
  const html = scratchFile('report.html');
  const flags = ['--emulate', 'hgx-h200', '--donors', '1', '--trace', smallTrace(), '--gpu-memory', '256m'];
  const report = bench(...flags, '--html', html);
  const [full, alone] = [report.results[1], report.hostAlone[0]];
  expect(report.results).toHaveLength(2);
  expect(alone).toMatchObject({ policy: 'full', budgetBytes: 256 * MiB, bytes: { fromPeer: 0 } });
  const page = readFileSync(html, 'utf8');
  expect(/<h1>(.*)<\/h1>/.exec(page)![1]).toBe(
    `On the emulated machine, small runs at ${speedText(full)} of native speed with peers, and ${speedText(alone)} ` +
      'with the host alone, on a budget of 256 MiB for a peak of 816 MiB.',
  );
  expect(page).toContain('<td>full, host alone</td><td>0.80</td><td>0.25</td>');
  const texts = (tag: string) => page.match(RegExp(`(?<=<${tag}>)[^<]+`, 'g'))!;
  expect(texts('dt')).toEqual(['Job', 'Machine', 'Version', 'Date', ...texts('th')]);

  const colours = (results: object[]) =>
    drawChart({ ...report, results, hostAlone: [] }).match(/(?<=<rect[^>]*fill=")#\w+/g)!;
  expect(colours([full])[0]).toBe(colours(report.results)[1]);
  expect(new Set(colours(report.results)).size).toBe(3);
});

test.each([
  [['--gpu-memory', '16'], /must be at least 2 MiB/],
  [['--target-speed', '0.9'], /"0.9" is not a percentage from 1 to 100/],
  [['--target-speed', '90', '--gpu-memory', '1g'], /cannot be used with/],
  [['--trace', 'no-such'], /no-such: no such file, nor a bundled trace \(bert, /],
  [['--policy', 'full,best'], /"best" is not one of demand, /],
  [['--oversubscription', '0'], /"0" is not a ratio/],
  [['--trace', 'vgg16', '--donors', '1'], /--donors 1: the card has a link to 0 other GPUs/],
  [['--html', '/no/such/report.html'], /cannot write \/no\/such\/report.html/],
  [['--', 'no-such-program'], /cannot run no-such-program/],
  [['--trace', 'vgg16', '--checkpointing'], /--checkpointing is for a command, not for traces/],
  [['--', 'true'], /true allocated no GPU memory/],
])('%j is refused in one line', (args, message) => {
  const { status, stderr } = huvm('bench', '--emulate', 'h200', ...args);
  expect(status).not.toBe(0);
  expect(stderr.trim().split('\n').at(-1)).toMatch(message);
});
