// Runs training jobs on the one real card. Each run happens once, however many checks ask for it.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { availableMemory } from 'node:process';
import pLimit, { type LimitFunction } from 'p-limit';
import { type Card, watchFreeBytes } from '../../src/bench/card.js';
import { execute } from '../../src/bench/child.js';
import { type Job, type Outcome, Testbed } from '../../src/bench/testbed.js';
import { messageOf, UserError } from '../../src/errors.js';
import { packageRoot, script } from '../../src/paths.js';
import { GiB } from '../../src/sizes.js';
import { boundMs } from '../../src/trace/bound.js';
import { traceOf } from '../../src/trace/from-records.js';
import { readTrace } from '../../src/trace/read.js';
import { writeTimeline } from '../../src/trace/timeline.js';
import { countLaunches, countSteps, measuredPart, peakBytes, type Trace } from '../../src/trace/trace.js';
import { writeTrace } from '../../src/trace/write.js';
import type { Finding } from '../support/findings.js';
import { remember } from '../support/remember.js';
import { Trainer } from '../support/trainer.js';
import { Turns } from '../support/turns.js';
import { KEPT_LOG_LENGTH, type Run, summarize } from './run.js';
import { JOBS, parseSpec, type Spec, tracedJob } from './spec.js';
import { type Scene, Studio } from './studio.js';

export interface LabOptions {
  out: string;
  /** Where the jobs' traces are kept. One that is there already is not recorded again. */
  traces: string;
  python: string;
  /** For one run, from the start of its turn. */
  timeout: number;
  /** How long the soak check trains, in seconds. */
  soak: number;
  /** Ends all runs. */
  signal: AbortSignal;
}

/** What jobs do with their turn on the card. */
interface Direction {
  /** The settings of each, by its name. */
  runs: Record<string, string>;
  /** Has another process take all of the card but this share of one job's peak. */
  freeShare?: number;
  /** Is added to the timeout. */
  extraSeconds?: number;
  direct: (studio: Studio) => Promise<unknown>;
}

/** A check that steers ResNet-101. It must judge a scene that was cut short, too. */
export interface Script extends Direction {
  judge: (scene: Scene, native: Run, card: Card) => Finding[];
}

interface Part {
  name: string;
  spec: Spec;
  peak: number;
  trace?: Trace;
  budgetBytes?: number;
}

const WATCH_MS = 200;
/** Each holds about a GiB of host memory. */
const MAX_WAITING_JOBS = Math.ceil(Math.min(availableMemory() / (4 * GiB), 24));
/** What an untimed run may take of the card. */
const UNTIMED_RUN_BYTES = 15 * GiB;
/** What a crowded card has free, as a share of the job's peak. */
const CROWDED_SHARE = 0.75;

/** A recorded trace marks whole periods, each of which may be several of the script's steps. */
function stepsPerMark(trace: Trace, launchesPerStep: number): number {
  const measured = measuredPart(trace);
  return Math.max(1, Math.round(countLaunches(measured) / countSteps(measured) / launchesPerStep));
}

export class Lab {
  readonly finished: Scene[] = [];
  private readonly turns = new Turns();
  private ranks = 0;
  private readonly freeBytes: () => number;
  private readonly admit = pLimit(MAX_WAITING_JOBS);
  private readonly shareCard: LimitFunction;
  private readonly plays = new Map<string, Promise<Scene>>();
  private readonly traces = new Map<string, Promise<Trace>>();

  constructor(
    readonly card: Card,
    readonly options: LabOptions,
    private readonly onScene: (scene: Scene) => void,
  ) {
    this.freeBytes = watchFreeBytes(card);
    this.shareCard = pLimit(Math.max(1, Math.floor(card.freeBytes / UNTIMED_RUN_BYTES)));
  }

  /** Throws unless the job ends well. */
  async run(name: string): Promise<Run> {
    const run = await this.attempt(name);
    if (run.failure) throw new UserError(run.failure);
    return run;
  }

  async attempt(name: string): Promise<Run> {
    const { failure, runs } = await this.play(name, {
      runs: { [name]: name },
      direct: ({ trainers }) => trainers[0].runToEnd(),
    });
    return { ...runs[0], failure: runs[0].failure && (failure ?? `${name} ${runs[0].failure}`) };
  }

  /** For any other use of the GPU. */
  inTurn<T>(task: () => Promise<T>): Promise<T> {
    return this.turns.take(this.ranks++, false, task);
  }

  /** Waits for the runs that a failed check left behind. */
  async idle(): Promise<void> {
    await Promise.allSettled(this.plays.values());
  }

  traceFile(job: string): string {
    return join(this.options.traces, `${tracedJob(job)}.trace.gz`);
  }

  trace(job: string): Promise<Trace> {
    return remember(this.traces, job, async () => {
      if (!existsSync(this.traceFile(job))) await this.run(`${tracedJob(job)}:record`);
      return readTrace(this.traceFile(job));
    });
  }

  /** Returns what was seen, also when something went wrong. */
  play(name: string, script: Direction): Promise<Scene> {
    return remember(this.plays, name, () => this.perform(name, script, this.ranks++));
  }

  private async perform(name: string, direction: Direction, rank: number): Promise<Scene> {
    const { runs, freeShare, extraSeconds = 0, direct } = direction;
    const parts = await Promise.all(Object.entries(runs).map(([part, spec]) => this.prepare(part, parseSpec(spec))));
    const [{ spec, peak }] = parts;
    const share = spec.crowded ? CROWDED_SHARE : freeShare;
    const freeBytes = share && Math.floor(share * (peak || peakBytes(await this.trace(spec.job))));
    const scene: Scene = { name, runs: [], samples: [], marks: {}, figures: {} };
    const stop = new AbortController();
    const signal = AbortSignal.any([stop.signal, this.options.signal]);
    let cardBytes = 0;

    const takeTurn = async (testbed: Testbed, trainers: Trainer[]): Promise<void> => {
      const timer = setTimeout(() => stop.abort(), 1000 * (this.options.timeout + extraSeconds)).unref();
      const release = freeBytes ? await crowdCard(freeBytes, signal) : undefined;
      const studio = new Studio(scene, testbed, trainers, this.freeBytes, signal);
      const watch = setInterval(() => (cardBytes = Math.max(cardBytes, studio.cardBytes() || 0)), WATCH_MS);
      const begun = performance.now();
      try {
        await direct(studio);
      } finally {
        await Promise.allSettled(trainers.map((trainer) => trainer.finish()));
        clearInterval(watch);
        await release?.();
        clearTimeout(timer);
        scene.figures.seconds = (performance.now() - begun) / 1000;
      }
    };

    const use = async (testbed: Testbed): Promise<void> => {
      const trainers: Trainer[] = [];
      try {
        // Imports would slow a timed job down. They are done many at once, when no run is ready for the card.
        await this.turns.take(Number.MAX_SAFE_INTEGER, true, () => {
          trainers.push(...parts.map((part) => new Trainer(part.name, testbed, { ...this.jobFor(part), signal })));
          return Promise.all(trainers.map(({ ready }) => ready));
        });
        await this.turns.take(rank, spec.untimed === true, () => this.shareCard(takeTurn, testbed, trainers));
      } catch (error) {
        scene.failure = messageOf(error);
      }
      stop.abort();
      for (const [at, { ended, stretches }] of trainers.entries()) {
        scene.runs.push({ ...this.conclude(parts[at], await ended), cardBytes, stretches });
      }
      if (scene.samples.length > 0) scene.daemonLog = (await testbed.daemon()).log().slice(-KEPT_LOG_LENGTH);
    };
    await this.admit(() => Testbed.with({ donorGpus: [] }, use));
    this.finished.push(scene);
    this.onScene(scene);
    return scene;
  }

  private async prepare(name: string, spec: Spec): Promise<Part> {
    if (!spec.oversubscription) return { name, spec, peak: 0 };
    const trace = await this.trace(spec.job);
    const peak = peakBytes(trace);
    return { name, spec, peak, trace, budgetBytes: Math.ceil(peak / spec.oversubscription) };
  }

  private conclude({ name, spec, trace, budgetBytes }: Part, outcome: Outcome): Omit<Run, 'cardBytes'> {
    const { recording } = outcome;
    if (recording && spec.timeline) {
      writeTimeline(join(this.options.out, `${name.replace(/[^\w.=-]+/g, '_')}.timeline.json`), recording);
    }
    if (recording && spec.record && !outcome.failure) {
      writeTrace(this.traceFile(spec.job), traceOf(recording.records), `${spec.job} on ${this.card.name}`);
    }
    const run = { name, ...summarize(outcome), budgetBytes };
    if (!trace || !budgetBytes || !recording) return run;
    const launchesPerStep = countLaunches(recording.records) / run.stepsMs.length;
    return { ...run, boundMs: boundMs(trace, budgetBytes, this.card.hostRate) / stepsPerMark(trace, launchesPerStep) };
  }

  private jobFor({ name, spec, peak, budgetBytes: gpuMemory }: Part): Job {
    const [file, ...words] = JOBS[spec.job];
    const paths = ['checks/support/wait_turn.py', `bench/jobs/${file}`].map((path) => join(packageRoot, path));
    const prelude = spec.expandable ? [join(packageRoot, 'checks/gpu/expandable.py'), spec.expandable] : [];
    const job = { command: [this.options.python, ...prelude, ...paths, ...words, ...spec.flags], env: spec.env };
    if (spec.native) return job;
    if (spec.crowded) {
      return { ...job, command: [process.execPath, script('src/cli/main.js'), 'run', '--', ...job.command] };
    }
    // The pager moves more than the bare overflow, since it moves ahead of need.
    const roomy = Math.min(2 * (peak - (gpuMemory ?? 0)), this.card.freeBytes - (gpuMemory ?? 0) - 4 * GiB);
    const loopbackPeer = spec.loopback === 'roomy' ? [roomy] : spec.loopback;
    return {
      ...job,
      hook: {
        job: name,
        gpuMemory,
        loopbackPeer,
        policy: spec.policy,
        allocator: spec.keep ? 'keep' : 'auto',
        mode: spec['in-place'] ? 'in-place' : undefined,
        // Only then does a trace say what each launch writes.
        recompute: spec.remake || spec.record ? 'auto' : 'off',
      },
      listen: spec.record || spec.timeline ? 'timed' : spec.fits || spec.unheard ? undefined : 'plain',
    };
  }
}

/** Has another process take all of the card but `freeBytes`, until the result is called. */
function crowdCard(freeBytes: number, signal: AbortSignal): Promise<() => Promise<Outcome>> {
  return new Promise((resolve, reject) => {
    const ended: Promise<Outcome> = execute({
      command: [process.execPath, script('checks/gpu/hog.js'), String(freeBytes)],
      signal,
      onLine: (_, child) => {
        resolve(() => (child.stdin.end(), ended));
      },
    });
    ended.then(({ failure }) => {
      reject(new UserError(`the process that crowds the card ${failure}`));
    }, reject);
  });
}
