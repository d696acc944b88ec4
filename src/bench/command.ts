// What `huvm bench` does with its options.
import { join, parse } from 'node:path';
import { loadMachine, type Machine } from '../emulator/index.js';
import { UserError } from '../errors.js';
import { POLICIES, type Policy, usesLeases } from '../protocol/policy.js';
import { say } from '../say.js';
import { formatSize } from '../sizes.js';
import { checkWritable, writeWhole } from '../trace/output.js';
import { writeTimeline } from '../trace/timeline.js';
import { version } from '../version.js';
import { type Card, findCard, findNeighbours } from './card.js';
import { cleanUpOnSignals } from './child.js';
import { withProgress } from './progress.js';
import { type Findings, formatReport, type Report, type Rival, RIVALS, usualRecompute } from './results.js';
import { runVariants, type Variant } from './runner.js';
import { loadScenario, runScenario } from './scenario.js';
import type { Observers } from './schedule.js';
import { type Site } from './testbed.js';
import { bundledTraces } from './traces.js';
import { commandWorkload, traceWorkload } from './workloads.js';

export interface BenchOptions {
  trace?: string[];
  scenario?: string;
  emulate?: string;
  oversubscription?: number[];
  gpuMemory?: number[];
  targetSpeed?: number;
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

const policiesOf = ({ policy, targetSpeed }: BenchOptions): Policy[] =>
  policy ?? (targetSpeed === undefined ? ['demand', 'full'] : ['full']);

function budgetsOf({ oversubscription = [1.5], gpuMemory, targetSpeed }: BenchOptions): Partial<Variant>[] {
  if (targetSpeed !== undefined) return [{ targetSpeed }];
  return (
    gpuMemory?.map((bytes) => ({ gpuMemory: bytes })) ?? oversubscription.map((ratio) => ({ oversubscription: ratio }))
  );
}

/** The page shows what peers gain. So the best policy runs once more without them, if it had any. */
function hostAloneOptions({ donorGpus = [] }: Site, options: BenchOptions): BenchOptions | undefined {
  const best = POLICIES.findLast((policy) => usesLeases(policy) && policiesOf(options).includes(policy));
  const hasPeers = donorGpus.length > 0 || options.loopbackPeer !== undefined;
  if (options.html === undefined || !best || !hasPeers) return undefined;
  return { ...options, policy: [best], loopbackPeer: undefined, saveOnCpu: false, checkpointing: false };
}

function variantsFor(site: Site, options: BenchOptions): Variant[] {
  const { loopbackPeer } = options;
  const recomputesOf = (policy: Policy) => (policy === 'full' && options.recompute) || [usualRecompute(policy)];
  const variants = budgetsOf(options).flatMap((budget) =>
    (options.allocator ?? ['auto']).flatMap((allocator) =>
      policiesOf(options).flatMap((policy) =>
        recomputesOf(policy).map((recompute): Variant => ({
          policy,
          allocator,
          recompute,
          ...budget,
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

const reportOf = (card: Card, site: Site, options: BenchOptions, findings: Findings, alone?: Findings): Report => ({
  version,
  date: new Date().toISOString(),
  clock: site.machine ? 'emulated' : 'gpu',
  machine: describeSite(card, site, options.loopbackPeer),
  hostRate: card.hostRate,
  results: findings.results,
  hostAlone: alone?.results,
  failures: [
    ...findings.failures,
    ...(alone?.failures ?? []).map(({ run, error }) => ({ run: `${run}, host alone`, error })),
  ],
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
  const again = hostAloneOptions(site, options);
  const alone =
    again &&
    (await withProgress((onProgress) =>
      runVariants(workloads, variantsFor({ machine, donorGpus: [] }, again), card, { onProgress }),
    ));
  return reportOf(card, site, options, findings, alone);
}

async function measureScenario(file: string, options: BenchOptions, machine?: Machine): Promise<Report> {
  const scenario = loadScenario(file, machine);
  const { site, jobs } = scenario;
  const policies = policiesOf(options);
  const card = await findCard(site.machine, jobs[0].gpu);
  const onTimed = timelineWriter(options.timeline, jobs.length * policies.length);
  const findings = await withProgress((onProgress) => runScenario(scenario, policies, { onProgress, onTimed }));
  const again = hostAloneOptions(site, options);
  const peerless = { jobs, site: { machine: site.machine, donorGpus: [] } };
  const alone = again && (await withProgress((onProgress) => runScenario(peerless, policiesOf(again), { onProgress })));
  return reportOf(card, site, options, findings, alone);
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
  if (html) writeWhole(html, (await import('./html.js')).formatHtml(report));
  if (svg && report.results.length > 0) writeWhole(svg, (await import('./chart.js')).drawChart(report));
  for (const { run, error } of report.failures) say(`${run}: ${error}`);
  if (report.failures.length > 0 || report.results.some(({ verified }) => verified === false)) process.exitCode = 1;
}
