// What huvm must achieve on a real card. A check asks the lab for runs, and holds their figures against limits.
import { mean } from '../../src/bench/measure.js';
import { budgetFor } from '../../src/bench/runner.js';
import { type Site, Testbed } from '../../src/bench/testbed.js';
import { traceWorkload } from '../../src/bench/workloads.js';
import { loadMachine } from '../../src/emulator/index.js';
import { formatSize, MiB } from '../../src/sizes.js';
import { speedIn } from '../../src/verdict/verdict.js';
import { atLeast, atMost, failed, type Finding, holds, note, round } from '../support/findings.js';
import { kernels } from './kernels.js';
import type { Lab, Script } from './lab.js';
import { judged } from './reached.js';
import { REAL_JOB_CHECKS } from './real-jobs.js';
import { REVOKE } from './revoke.js';
import { DRIVER_SLACK_BYTES, driverBytesOf, lossDistance, meanMs, parseHexFloat, sameLosses, type Run } from './run.js';
import { SHARE } from './share.js';
import { soak } from './soak.js';
import { nativeOf } from './spec.js';
import type { Scene } from './studio.js';
import { SUSPEND, SUSPEND_DROPPED } from './suspend.js';

/**
 * Each promise gives rows of its own, so that one failed run does not hide the others' figures. A check of several jobs
 * can be held to some of them.
 */
type Check = (lab: Lab, jobs?: string[]) => Promise<Finding[]>[];

const MODELS = ['resnet101', 'vgg16', 'gpt2', 'llama', 'bert'];

/** For each job and oversubscription, the share of native speed that remaking is to reach. 0 only reports it. */
const REMAKING_GOALS: Record<string, Record<number, number>> = {
  resnet101: { 1.5: 0.95, 2: 0.88, 3: 0.8 },
  gpt2: { 1.5: 0.87, 2: 0.7, 3: 0 },
  llama: { 1.5: 0.88, 2: 0, 3: 0 },
  vit: { 1.5: 0.88, 2: 0 },
  vgg16: { 1.5: 0.75, 2: 0 },
};

const using = async (lab: Lab, names: string[], judge: (...runs: Run[]) => Finding[]): Promise<Finding[]> =>
  judge(...(await Promise.all(names.map((name) => lab.run(name)))));

/** Judges a run next to its job's native run. */
const beside = (lab: Lab, name: string, judge: (run: Run, native: Run) => Finding[]): Promise<Finding[]> =>
  using(lab, [name, nativeOf(name.split(':')[0])], judge);

function judgeScene(lab: Lab, script: Script, scene: Scene, native: Run): Finding[] {
  const failures = [
    native.failure,
    scene.failure,
    ...scene.runs.map(({ name, failure }) => failure && `${name} ${failure}`),
  ];
  return [
    ...[...new Set(failures)].flatMap((what) => (what ? [failed(what)] : [])),
    ...script.judge(scene, native, lab.card),
  ];
}

async function steered(lab: Lab, name: string, script: Script): Promise<Finding[]> {
  const [native, scene] = await Promise.all([lab.attempt(nativeOf('resnet101')), lab.play(name, script)]);
  return judgeScene(lab, script, scene, native);
}

async function soaked(lab: Lab): Promise<Finding[]> {
  const script = soak(lab.options.soak);
  const scene = await lab.play('soak', script);
  return judgeScene(lab, script, scene, scene.runs[1]);
}

/** How many steps come before the steady ones, which make no mapping call and take about the steady time. */
function stepsToSteady({ periods, stepsMs, stepMs }: Run): number {
  const clean = periods.length - 1 - periods.findLastIndex(({ mappingCalls }) => mappingCalls > 0);
  // The last step has no successor to end it, so it is not among the periods.
  return Math.max(stepsMs.length - 1 - clean, 1 + stepsMs.findLastIndex((ms) => ms > 1.25 * stepMs));
}

const mapsNothing = ({ name, periods }: Run): Finding =>
  judged('mapping calls a step', name, mean(periods.slice(-5).map((step) => step.mappingCalls)), 0);

const steady = (run: Run, native: Run, limit: number): Finding[] => [
  atMost(`${run.name}: step / native`, run.stepMs / native.stepMs, limit),
  mapsNothing(run),
  atMost(`${run.name}: steps to get there`, stepsToSteady(run), 10),
];

function withinBudget({ name, cardBytes, budgetBytes = 0 }: Run, native: Run): Finding {
  const driverBytes = driverBytesOf(native);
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
  const workload = traceWorkload(lab.traceFile(job), { warmup: policy === 'demand' ? 1 : 5, repeats: 1 });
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

/** huvm gets the peak that checkpointing reaches as its budget. */
async function againstCheckpointing(lab: Lab, job: string): Promise<Finding[]> {
  const [native, rival] = await Promise.all([lab.run(nativeOf(job)), lab.run(`${job}:native:--checkpointing`)]);
  const ratio = (native.heldBytes / rival.heldBytes).toFixed(3);
  const run = await lab.run(`${job}:${ratio}:remake`);
  return [
    atMost(`${job} at ${ratio}x: step / checkpointing's`, meanMs(run) / meanMs(rival), job === 'gpt2' ? 1.03 : 1),
  ];
}

function estimate(run: Run, native: Run): Finding[] {
  const [estimated, measured] = [100 * (speedIn(run.stderr) ?? NaN), (100 * native.stepMs) / run.stepMs];
  return [
    note(`${run.name}: estimated percent of native speed`, estimated),
    judged('points between estimate and measure', run.name, Math.abs(estimated - measured), 10),
  ];
}

export const CHECKS: Record<string, Check> = {
  kernels: (lab) => [kernels(lab, 'scan'), kernels(lab, 'checksum')],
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
  bound: (lab, jobs = MODELS) => [
    ...jobs.map((job) => using(lab, [`${job}:1.5`], (run) => [judged('step / bound', job, overBound(run), 1.5)])),
    using(
      lab,
      jobs.map((job) => `${job}:1.5`),
      (...runs) => [
        judged(
          'step / bound',
          jobs === MODELS ? 'geometric mean' : 'their geometric mean',
          Math.exp(mean(runs.map((run) => Math.log(overBound(run))))),
          1.3,
        ),
      ],
    ),
  ],
  remake: (lab, jobs = Object.keys(REMAKING_GOALS)) =>
    jobs.flatMap((job) =>
      Object.entries(REMAKING_GOALS[job] ?? { 1.5: 0 }).map(([ratio, goal]) =>
        beside(lab, `${job}:${ratio}:remake`, (run, native) => [
          judged('share of native speed', run.name, meanMs(native) / meanMs(run), goal),
          withinBudget(run, native),
          mapsNothing(run),
        ]),
      ),
    ),
  checkpointing: (lab, jobs = ['resnet101', 'gpt2', 'llama']) => jobs.map((job) => againstCheckpointing(lab, job)),
  auto: (lab, jobs = MODELS) =>
    jobs.flatMap((job) =>
      [`${job}:1.5`, `${job}:1.5:loopback`].map((name) =>
        using(lab, [name.replace(':1.5', ':1.5:remake'), name], (auto, off) => [
          atMost(`${auto.name}: step / that without remaking`, auto.stepMs / off.stepMs, 1.02),
        ]),
      ),
    ),
  identical: (lab, jobs = [...Object.keys(REMAKING_GOALS), 'vgg16-compiled']) =>
    jobs.map((job) =>
      using(
        lab,
        ['1.5:remake', 'native'].map((setting) => `${job}:${setting}:--deterministic:--digest:--steps=50`),
        (run, native) => [
          sameLosses(run, native),
          holds(`${job}: final state bit-identical`, run.digest !== undefined && run.digest === native.digest),
          atLeast(`${job}: MiB remade in its last step`, (run.periods.at(-1)?.remadeBytes ?? 0) / MiB, 1),
        ],
      ),
    ),
  peer: (lab, jobs = MODELS) =>
    jobs.map((job) =>
      beside(lab, `${job}:1.5:loopback`, (run, native) => [
        judged('share of native speed', run.name, native.stepMs / run.stepMs, job === 'resnet101' ? 0.95 : 0.9),
      ]),
    ),
  verdict: (lab, jobs = [...MODELS, 'experts']) =>
    [
      ...jobs.flatMap((job) => [`${job}:1.5:remake`, `${job}:1.5:remake:loopback`]),
      // A step in place takes seconds.
      `${jobs[0]}:1.5:in-place:--steps=6`,
    ].map((name) => beside(lab, name, estimate)),
  overhead: (lab, jobs = MODELS) =>
    jobs.map((job) =>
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
    using(lab, ['gpt2:1.5', 'gpt2:1.5:demand:--steps=5'], (run, demand) => [
      // With no plan in force there would be nothing to lose.
      atLeast('gain over demand', demand.stepMs / run.stepMs, 1.1),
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
  loops: (lab, jobs = ['bert-random', 'resnet50-epochs']) =>
    jobs.map((job) =>
      using(lab, [`${job}:1.5:loopback`, `${job}:1.5:loopback:demand-peer`], (run, demand) => [
        atMost(`${job}: step / demand-peer's`, run.stepMs / demand.stepMs, 1),
      ]),
    ),
  stages: (lab) => [
    beside(lab, 'resnet101:1.5:loopback=512m,512m:untimed:--steps=14', (run, native) => [
      sameLosses(run, native),
      holds(`bytes go from the host to donors (${formatSize(run.stagedBytes)})`, run.stagedBytes > 0),
    ]),
  ],
  ...REAL_JOB_CHECKS,
  revoke: (lab) => [steered(lab, 'revoke', REVOKE)],
  share: (lab) => [steered(lab, 'share', SHARE)],
  suspend: (lab) => [steered(lab, 'suspend', SUSPEND)],
  'suspend-dropped': (lab) => [steered(lab, 'suspend-dropped', SUSPEND_DROPPED)],
  soak: (lab) => [soaked(lab)],
  emulator: (lab, jobs = ['resnet101', 'vgg16', 'llama']) =>
    jobs.flatMap((job) => [prediction(lab, job, 'demand'), prediction(lab, job, 'full')]),
};

export const DEFAULT_CHECKS = Object.keys(CHECKS).filter((name) => name !== 'soak');
