// What `huvm bench` does with its options.
import { writeFileSync } from 'node:fs';
import { join, parse } from 'node:path';
import { say } from '../src/cli/say.js';
import { loadMachine, type Machine } from '../src/emulator/index.js';
import { UserError } from '../src/errors.js';
import type { Policy } from '../src/protocol/policy.js';
import { formatSize } from '../src/sizes.js';
import { checkWritable } from '../src/trace/output.js';
import { writeTimeline } from '../src/trace/timeline.js';
import { type Card, findCard, findNeighbours } from './card.js';
import { withProgress } from './progress.js';
import { type Findings, formatReport, type Report, type Rival, RIVALS } from './results.js';
import { runVariants, type Variant } from './runner.js';
import { loadScenario, runScenario } from './scenario.js';
import type { Observers } from './schedule.js';
import { cleanUpOnSignals, type Site } from './testbed.js';
import { bundledTraces } from './traces.js';
import { commandWorkload, traceWorkload } from './workloads.js';

export interface BenchOptions {
  trace?: string[];
  scenario?: string;
  emulate?: string;
  oversubscription?: number[];
  policy?: Policy[];
  allocator?: Variant['allocator'][];
  recompute?: Variant['recompute'][];
  donors?: number;
  spare?: number;
  loopbackPeer?: number[];
  saveOnCpu?: boolean;
  checkpointing?: boolean;
  repeats?: number;
  json?: boolean;
  html?: string;
  svg?: string;
  timeline?: string;
}

const DEFAULT_POLICIES: Policy[] = ['demand', 'full'];

function siteFor(card: Card, machine: Machine | undefined, { donors, spare, loopbackPeer }: BenchOptions): Site {
  const neighbours = findNeighbours(card, machine);
  const donorGpus = neighbours.slice(0, donors ?? (loopbackPeer ? 0 : Infinity));
  if (donorGpus.length < (donors ?? 0)) {
    throw new UserError(`--donors ${donors}: the card has a link to ${neighbours.length} other GPUs`);
  }
  if (spare !== undefined && donorGpus.length === 0) throw new UserError('--spare needs at least one donor');
  return { machine, donorGpus, spareBytes: spare };
}

function describeSite(card: Card, { machine, donorGpus = [], spareBytes }: Site, loopbackPeer: number[] = []): string {
  const each = spareBytes === undefined ? '' : ` of ${formatSize(spareBytes)}`;
  const donors = loopbackPeer.map((bytes) => `a loopback peer of ${formatSize(bytes)}`);
  if (donorGpus.length > 0) donors.unshift(`${donorGpus.length} donor${donorGpus.length > 1 ? 's' : ''}${each}`);
  return `${machine?.name ?? card.name}, ${donors.join(', ') || 'host alone'}`;
}

const rivalsOf = ({ saveOnCpu, checkpointing }: BenchOptions): Rival[] => [
  ...(saveOnCpu ? (['save_on_cpu'] as const) : []),
  ...(checkpointing ? (['checkpointing'] as const) : []),
];

function variantsFor(site: Site, options: BenchOptions): Variant[] {
  const { oversubscription: ratios = [1.5], policy: policies = DEFAULT_POLICIES, loopbackPeer } = options;
  const recomputesOf = (policy: Policy) => (policy === 'full' && options.recompute) || (['off'] as const);
  const variants = ratios.flatMap((oversubscription) =>
    (options.allocator ?? ['auto']).flatMap((allocator) =>
      policies.flatMap((policy) =>
        recomputesOf(policy).map((recompute): Variant => ({
          policy,
          allocator,
          recompute,
          oversubscription,
          site,
          loopbackPeer,
        })),
      ),
    ),
  );
  for (const policy of rivalsOf(options)) {
    variants.push({ policy, allocator: 'auto', recompute: 'off', oversubscription: 1, site });
  }
  return variants;
}

/** With several runs, each one's name goes before the file's extension. */
function timelineWriter(file: string | undefined, runs: number): Observers['onTimed'] {
  if (file === undefined) return undefined;
  const { dir, name, ext } = parse(file);
  return (recording, run) => {
    const suffix = run.replace(/[^\w.]+/g, '-').slice(-100);
    writeTimeline(runs > 1 ? join(dir, `${name}.${suffix}${ext}`) : file, recording);
  };
}

const reportOf = (card: Card, site: Site, options: BenchOptions, findings: Findings): Report => ({
  clock: site.machine ? 'emulated' : 'gpu',
  machine: describeSite(card, site, options.loopbackPeer),
  hostRate: card.hostRate,
  ...findings,
});

async function measureWorkloads(command: string[], options: BenchOptions, machine?: Machine): Promise<Report> {
  for (const rival of rivalsOf(options)) {
    if (command.length === 0 || options.trace) throw new UserError(`${RIVALS[rival]} is for a command, not for traces`);
  }
  const { repeats } = options;
  const traces = options.trace ?? (command.length > 0 ? [] : bundledTraces());
  const workloads = traces.map((trace) => traceWorkload(trace, { repeats }));
  const card = await findCard(machine);
  const site = siteFor(card, machine, options);
  const variants = variantsFor(site, options);
  if (command.length > 0) workloads.push(await commandWorkload(command, { machine, donorGpus: [] }, repeats));
  const onTimed = timelineWriter(options.timeline, workloads.length * variants.length);
  const findings = await withProgress((onProgress) => runVariants(workloads, variants, card, { onProgress, onTimed }));
  return reportOf(card, site, options, findings);
}

async function measureScenario(file: string, options: BenchOptions, machine?: Machine): Promise<Report> {
  const scenario = loadScenario(file, machine);
  const { site, jobs } = scenario;
  const policies = options.policy ?? DEFAULT_POLICIES;
  const card = await findCard(site.machine, jobs[0].gpu);
  const onTimed = timelineWriter(options.timeline, jobs.length * policies.length);
  const findings = await withProgress((onProgress) => runScenario(scenario, policies, { onProgress, onTimed }));
  return reportOf(card, site, options, findings);
}

export async function bench(command: string[], options: BenchOptions): Promise<void> {
  const { scenario, emulate, html, svg, timeline } = options;
  for (const file of [html, svg, timeline]) if (file !== undefined) checkWritable(file);
  if (scenario !== undefined && command.length > 0) throw new UserError('--scenario cannot be used with a command');
  cleanUpOnSignals();
  const machine = emulate === undefined ? undefined : loadMachine(emulate);
  const report = await (scenario === undefined
    ? measureWorkloads(command, options, machine)
    : measureScenario(scenario, options, machine));
  console.log(options.json ? JSON.stringify(report, null, 2) : formatReport(report));
  // The library of charts is slow to load.
  if (html) writeFileSync(html, (await import('./html.js')).formatHtml(report));
  if (svg && report.results.length > 0) writeFileSync(svg, (await import('./chart.js')).drawChart(report));
  for (const { run, error } of report.failures) say(`${run}: ${error}`);
  if (report.failures.length > 0 || report.results.some(({ verified }) => verified === false)) process.exitCode = 1;
}
