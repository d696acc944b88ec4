// What huvm must achieve on a real card. A check asks the lab for runs, and holds their figures against limits.
import { formatSize, MiB } from '../../src/sizes.js';
import { loadMachine } from '../../src/emulator/index.js';
import { mean } from '../measure.js';
import { budgetFor } from '../runner.js';
import { type Site, Testbed } from '../testbed.js';
import { traceWorkload } from '../workloads.js';
import type { Lab } from './lab.js';
import type { Run } from './run.js';

export interface Finding {
  what: string;
  value: string;
  limit: string;
  /** Absent for a figure that has no limit. */
  ok?: boolean;
}

/** Each promise gives rows of its own, so that one failed run does not hide the others' figures. */
type Check = (lab: Lab) => Promise<Finding[]>[];

const MODELS = ['resnet101', 'vgg16', 'gpt2', 'llama', 'bert'];
/** What the driver takes for the hook's streams, events and page tables, beyond what it takes natively. */
const DRIVER_SLACK_BYTES = 64 * MiB;

const round = (value: number): string => String(Number(value.toPrecision(4)));
const note = (what: string, value: number): Finding => ({ what, value: round(value), limit: '' });
const atMost = (what: string, value: number, limit: number): Finding => ({
  ...note(what, value),
  limit: `<= ${round(limit)}`,
  ok: value <= limit,
});
const atLeast = (what: string, value: number, limit: number): Finding => ({
  ...note(what, value),
  limit: `>= ${round(limit)}`,
  ok: value >= limit,
});
const holds = (what: string, ok: boolean): Finding => ({ what, value: ok ? 'yes' : 'no', limit: 'yes', ok });

const using = async (lab: Lab, names: string[], judge: (...runs: Run[]) => Finding[]): Promise<Finding[]> =>
  judge(...(await Promise.all(names.map((name) => lab.run(name)))));

/** Judges a run next to its job's native run. */
const beside = (lab: Lab, name: string, judge: (run: Run, native: Run) => Finding[]): Promise<Finding[]> =>
  using(lab, [name, `${name.split(':')[0]}:native`], judge);

const sameLosses = (run: Run, native: Run): Finding =>
  holds(
    `${run.name}: ${run.losses.length} losses bit-identical`,
    run.losses.length > 0 && run.losses.every((loss, step) => loss === native.losses[step]),
  );

/** Reads Python's `float.hex()`. Infinity and NaN give NaN, which meets no limit. */
export function parseHexFloat(text: string): number {
  const match = /^(-?)0x(\d)\.([\da-f]+)p([-+]\d+)$/.exec(text);
  if (!match) return NaN;
  const [, sign, whole, fraction, exponent] = match;
  return (sign ? -1 : 1) * (Number(whole) + parseInt(fraction, 16) / 16 ** fraction.length) * 2 ** Number(exponent);
}

const lossDistance = (a: Run, b: Run): number =>
  Math.max(...a.losses.map((loss, step) => Math.abs(parseHexFloat(loss) - parseHexFloat(b.losses[step]))));

/** How many steps come before the steady ones, which make no mapping call and take about the steady time. */
function stepsToSteady({ periods, stepsMs, stepMs }: Run): number {
  const clean = periods.length - 1 - periods.findLastIndex(({ mappingCalls }) => mappingCalls > 0);
  // The last step has no successor to end it, so it is not among the periods.
  return Math.max(stepsMs.length - 1 - clean, 1 + stepsMs.findLastIndex((ms) => ms > 1.25 * stepMs));
}

const steady = (run: Run, native: Run, limit: number): Finding[] => [
  atMost(`${run.name}: step / native`, run.stepMs / native.stepMs, limit),
  atMost(`${run.name}: mapping calls a step`, mean(run.periods.slice(-5).map((step) => step.mappingCalls)), 0),
  atMost(`${run.name}: steps to get there`, stepsToSteady(run), 10),
];

function withinBudget({ name, cardBytes, budgetBytes = 0 }: Run, native: Run): Finding {
  const driverBytes = native.cardBytes - native.heldBytes;
  const what = `${name}: MiB on the card (driver ${formatSize(driverBytes)})`;
  const finding = atMost(what, cardBytes / MiB, (budgetBytes + driverBytes + DRIVER_SLACK_BYTES) / MiB);
  return { ...finding, ok: finding.ok && cardBytes > 0 };
}

const overBound = ({ stepMs, boundMs = NaN }: Run): number => stepMs / boundMs;

async function crowded(lab: Lab): Promise<Finding[]> {
  const [native, run] = await Promise.all([lab.attempt('resnet101:native:crowded'), lab.run('resnet101:crowded')]);
  return [
    holds('natively it dies of out-of-memory', native.failure !== undefined && native.outOfMemory),
    holds('under plain huvm run it trains', run.losses.length > 0 && run.losses.map(parseHexFloat).every(isFinite)),
    note('ms a step', run.stepMs),
  ];
}

async function prediction(lab: Lab, job: string, policy: 'demand' | 'full'): Promise<Finding[]> {
  await lab.trace(job);
  const workload = traceWorkload(lab.traceFile(job), { warmup: policy === 'demand' ? 1 : 3, repeats: 1 });
  const hook = { gpuMemory: budgetFor(workload, 1.5), policy };
  const replay = (site: Site) => {
    const signal = AbortSignal.any([lab.options.signal, AbortSignal.timeout(1000 * lab.options.timeout)]);
    return Testbed.with({ ...site, donorGpus: [] }, (testbed) => workload.measure(testbed, { hook, signal }));
  };
  const [real, emulated] = await Promise.all([lab.inTurn(() => replay({})), replay({ machine: loadMachine('h200') })]);
  const [realMs, emulatedMs] = [mean(real.repeatsMs), mean(emulated.repeatsMs)];
  const what = `${job} ${policy}: emulated ${round(emulatedMs)} ms, real ${round(realMs)}, error`;
  return [
    atMost(what, Math.abs(emulatedMs / realMs - 1), 0.15),
    holds(`${job} ${policy}: every page right`, real.verified === true),
  ];
}

export const CHECKS: Record<string, Check> = {
  crowded: (lab) => [crowded(lab)],
  host: (lab) => [
    beside(lab, 'resnet101:1.5', (run, native) => [
      sameLosses(run, native),
      withinBudget(run, native),
      ...steady(run, native, 1.75),
    ]),
  ],
  loopback: (lab) => [
    beside(lab, 'resnet101:1.5:loopback', (run, native) => [sameLosses(run, native), ...steady(run, native, 1.1)]),
  ],
  gpt2: (lab) => [
    // The default kernels add in no fixed order, and which of two samples of that noise is larger is chance.
    using(lab, ['gpt2:1.5', 'gpt2:native', 'gpt2:native:again'], (run, native, again) => [
      note('largest loss difference, native to native', lossDistance(native, again)),
      note('the same, huvm to native', lossDistance(run, native)),
    ]),
    using(
      lab,
      ['gpt2:1.5', 'gpt2:native', 'gpt2:native:again'].map((name) => `${name}:--deterministic:--steps=10`),
      (run, native, again) => [
        atMost('with deterministic kernels, huvm to native', lossDistance(run, native), lossDistance(native, again)),
      ],
    ),
  ],
  bound: (lab) => [
    ...MODELS.map((job) => using(lab, [`${job}:1.5`], (run) => [atMost(`${job}: step / bound`, overBound(run), 1.5)])),
    using(
      lab,
      MODELS.map((job) => `${job}:1.5`),
      (...runs) => [atMost('geometric mean', Math.exp(mean(runs.map((run) => Math.log(overBound(run))))), 1.3)],
    ),
  ],
  peer: (lab) =>
    MODELS.map((job) =>
      beside(lab, `${job}:1.5:loopback`, (run, native) => [
        atLeast(`${job}: share of native speed`, native.stepMs / run.stepMs, job === 'resnet101' ? 0.95 : 0.9),
      ]),
    ),
  overhead: (lab) =>
    MODELS.map((job) =>
      beside(lab, `${job}:fits`, (run, native) => [atMost(`${job}: step / native`, run.stepMs / native.stepMs, 1.02)]),
    ),
  launch: (lab) => [
    // The job makes 10,000 launches a step. Noise only ever adds to a step, so the best steps are compared.
    beside(lab, 'tiny:fits', (run, native) => [
      atMost('microseconds added to a launch', (Math.min(...run.stepsMs) - Math.min(...native.stepsMs)) / 10, 2),
    ]),
  ],
  start: (lab) => [
    // Until the plan is mapped a job pages on demand, so what the mapping costs is the time beyond that.
    using(lab, ['gpt2:1.5', 'gpt2:1.5:demand:--steps=8'], (run, demand) => [
      note('gain over demand', demand.stepMs / run.stepMs),
      atMost(
        'seconds lost to mapping the plan',
        run.stepsMs.slice(2).reduce((lost, ms) => lost + Math.max(0, ms - demand.stepMs), 0) / 1000,
        2,
      ),
    ]),
  ],
  deep: (lab) =>
    [3, 6].map((ratio) =>
      beside(lab, `resnet101:${ratio}:--steps=14`, (run, native) => [
        sameLosses(run, native),
        note(`${ratio}x: ms a step`, run.stepMs),
      ]),
    ),
  loops: (lab) =>
    ['bert-random', 'resnet50-epochs'].map((job) =>
      using(lab, [`${job}:1.5:loopback`, `${job}:1.5:loopback:demand-peer`], (run, demand) => [
        atMost(`${job}: step / demand-peer's`, run.stepMs / demand.stepMs, 1),
      ]),
    ),
  stages: (lab) => [
    beside(lab, 'resnet101:1.5:loopback=512m,512m', (run, native) => [
      sameLosses(run, native),
      holds(`bytes go between host and donors (${formatSize(run.stagedBytes)})`, run.stagedBytes > 0),
    ]),
  ],
  revoke: (lab) => [
    using(lab, ['resnet101:1.5:loopback:revoke:--steps=60', 'resnet101:native:--steps=60'], (run, native) => [
      sameLosses(run, native),
      atLeast('times that the leases went back', run.revocations ?? 0, 20),
    ]),
  ],
  emulator: (lab) =>
    ['resnet101', 'vgg16', 'llama'].flatMap((job) => [prediction(lab, job, 'demand'), prediction(lab, job, 'full')]),
};
