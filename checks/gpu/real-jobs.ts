// What huvm must achieve on jobs as people run and configure them.
import { mean, median } from '../../src/bench/measure.js';
import { budgetFor } from '../../src/bench/runner.js';
import { type Job, Testbed } from '../../src/bench/testbed.js';
import { traceWorkload } from '../../src/bench/workloads.js';
import { loadMachine } from '../../src/emulator/index.js';
import { atMost, type Finding, holds, note } from '../support/findings.js';
import type { Lab } from './lab.js';
import { judged } from './reached.js';
import { laterStepsMs, lossDistance, meanMs, parseHexFloat, type Run, sameLosses } from './run.js';
import { EXPANDABLE_WAYS, nativeOf } from './spec.js';

/** Shares of native speed at 1.5x. A goal of 0 is none. */
interface Goals {
  host: number;
  peer: number;
  /** With the host alone, it may instead come near the time that the link needs for its state. */
  orNearLink?: boolean;
}

const STATE_HEAVY: Goals = { host: 0.75, peer: 0.85, orNearLink: true };
const GOALS: Record<string, Goals> = {
  lora: { host: 0.75, peer: 0.9 },
  bert: { host: 0.8, peer: 0.88 },
  maskrcnn: { host: 0.8, peer: 0.88 },
  convnext: { host: 0.8, peer: 0.88 },
  rollouts: { host: 0.65, peer: 0.8 },
  'mixtral-loop': STATE_HEAVY,
  'mixtral-grouped': STATE_HEAVY,
  finetune: STATE_HEAVY,
  fsdp: STATE_HEAVY,
  'gpt-compiled': STATE_HEAVY,
  generate: { host: 0, peer: 0 },
};
const ALL = Object.keys(GOALS);

/** Five times the job's speed with XLA's temporaries in one block, which is 2210 ms a step against 41 natively. */
const FLAX_GOAL = (5 * 41) / 2210;
/** Two native runs are one sample of the noise, so huvm may be this many times as far off. */
const NOISE_MARGIN = 10;

const paged = (job: string, ...settings: string[]): string => [job, '1.5', 'remake', ...settings].join(':');

const runAll = (lab: Lab, ...names: string[]): Promise<Run[]> => Promise.all(names.map((name) => lab.run(name)));

/** A job whose loss is not finite may skip much of its work. */
const trains = ({ name, losses }: Run): Finding =>
  holds(`${name}: finite losses`, losses.map(parseHexFloat).every(isFinite));

const shareOf = (run: Run, native: Run, goal: number): Finding =>
  judged('share of native speed', run.name, meanMs(native) / meanMs(run), goal);

async function share(lab: Lab, name: string, goal: number): Promise<Finding[]> {
  const [run, native] = await runAll(lab, name, nativeOf(name.split(':')[0]));
  return [shareOf(run, native, goal), trains(run)];
}

async function againstTrainerCheckpointing(lab: Lab, job: string): Promise<Finding[]> {
  const [run, rival] = await runAll(lab, paged(job), `${job}:native:--gradient-checkpointing`);
  return [atMost(`${run.name}: step / checkpointing's`, meanMs(run) / meanMs(rival), 1)];
}

async function withSetting(lab: Lab, job: string, setting: string, goal: number): Promise<Finding[]> {
  const [run, plain] = await runAll(lab, paged(job, setting), paged(job));
  return [judged('step / that with no setting', run.name, meanMs(run) / meanMs(plain), goal)];
}

/** Each step uses all of the state, so what the budget cannot hold must cross the link. Both directions run at once. */
const linkMs = (lab: Lab, { stateBytes = NaN, budgetBytes = NaN }: Run): number =>
  (1000 * Math.max(0, stateBytes - budgetBytes)) / lab.card.hostRate;

async function hostAlone(lab: Lab, job: string): Promise<Finding[]> {
  const [run, native] = await runAll(lab, paged(job), nativeOf(job));
  const { host = 0, orNearLink = false } = GOALS[job] ?? {};
  const nearLink = orNearLink ? meanMs(native) / (1.25 * linkMs(lab, run)) : Infinity;
  return [shareOf(run, native, nearLink < host ? nearLink : host), trains(run)];
}

async function nearBound(lab: Lab, job: string): Promise<Finding[]> {
  const run = await lab.run(paged(job));
  return [judged('step / bound', job, meanMs(run) / (run.boundMs ?? NaN), 1.3)];
}

/** What the goals ask of some jobs with the host alone, beside their share at 1.5x. */
const FURTHER: Partial<Record<string, (lab: Lab) => Promise<Finding[]>[]>> = {
  lora: (lab) => [againstTrainerCheckpointing(lab, 'lora'), share(lab, 'lora:1.1:remake', 0.95)],
  generate: (lab) => [nearBound(lab, 'generate')],
};

async function sameResults(lab: Lab, job: string): Promise<Finding[]> {
  const names = [paged(job), `${job}:native`, `${job}:native:again`];
  // For BERT's six lengths PyTorch reserves far more than a run may take of a card that it shares.
  const settings = `${job === 'bert' ? '' : 'untimed:'}unheard:--deterministic:--digest:--steps=24`;
  const [run, native, again] = await runAll(lab, ...names.map((name) => `${name}:${settings}`));
  if (native.digest !== again.digest) {
    return [
      holds(`${job}: first loss bit-identical`, run.losses[0] === native.losses[0]),
      atMost(`${job}: largest loss difference`, lossDistance(native, run), NOISE_MARGIN * lossDistance(native, again)),
    ];
  }
  const sameState = run.digest !== undefined && run.digest === native.digest;
  return [sameLosses(run, native), holds(`${job}: final state bit-identical`, sameState), trains(native)];
}

async function stalls(lab: Lab, job: string): Promise<Finding[]> {
  const steps = laterStepsMs(await lab.run(paged(job, 'unheard', '--steps=300')));
  return [atMost(`${job}: slowest of 300 steps / median`, Math.max(...steps) / median(steps), 1.5)];
}

/** Slowdowns are compared, since a step of the trace need not be a step of the script. */
async function forecast(lab: Lab, job: string): Promise<Finding[]> {
  const [run, native] = await runAll(lab, paged(job), nativeOf(job));
  const workload = traceWorkload(lab.traceFile(job), { repeats: 1 });
  const replayMs = async (hook?: Job['hook']): Promise<number> => {
    const { repeatsMs } = await Testbed.with({ machine: loadMachine('h200'), donorGpus: [] }, (testbed) =>
      workload.measure(testbed, { hook, signal: lab.options.signal }),
    );
    return mean(repeatsMs);
  };
  const emulated = (await replayMs({ gpuMemory: budgetFor(workload, 1.5), recompute: 'auto' })) / (await replayMs());
  const real = meanMs(run) / meanMs(native);
  return [
    note(`${job}: emulated slowdown`, emulated),
    judged('error of the emulated slowdown', job, Math.abs(emulated / real - 1), 0.2),
  ];
}

const OWN_ALLOCATOR = ['keep', ...EXPANDABLE_WAYS.map((way) => `expandable=${way}`)];

export const REAL_JOB_CHECKS: Record<string, (lab: Lab, jobs?: string[]) => Promise<Finding[]>[]> = {
  'jobs-host': (lab, jobs = ALL) => jobs.flatMap((job) => [hostAlone(lab, job), ...(FURTHER[job]?.(lab) ?? [])]),
  'jobs-peer': (lab, jobs = ALL) => jobs.map((job) => share(lab, paged(job, 'loopback'), GOALS[job]?.peer ?? 0)),
  'jobs-fit': (lab, jobs = ALL) => jobs.map((job) => share(lab, `${job}:fits:remake`, 1 / 1.02)),
  'jobs-same': (lab, jobs = ALL) => jobs.map((job) => sameResults(lab, job)),
  'jobs-emulator': (lab, jobs = ALL) => jobs.map((job) => forecast(lab, job)),
  stalls: (lab, jobs = ['finetune']) => jobs.map((job) => stalls(lab, job)),
  allocator: (lab, jobs = ['gpt-compiled', 'lora']) =>
    jobs.flatMap((job) => OWN_ALLOCATOR.map((setting) => withSetting(lab, job, setting, 1.25))),
  graph: (lab) => [withSetting(lab, 'gpt-compiled', '--graph', 1.3)],
  jax: (lab) => [share(lab, paged('flax'), FLAX_GOAL)],
};
