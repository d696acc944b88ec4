// Runs training jobs on the one real card. Each run happens once, however many checks ask for it.
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { UserError } from '../../src/errors.js';
import { packageRoot, script } from '../../src/paths.js';
import { Nvml } from '../../src/peer/nvml.js';
import { GiB } from '../../src/sizes.js';
import { boundMs } from '../../src/trace/bound.js';
import { traceOf } from '../../src/trace/from-records.js';
import { readTrace } from '../../src/trace/read.js';
import { writeTimeline } from '../../src/trace/timeline.js';
import { countLaunches, countSteps, measuredPart, peakBytes, type Trace } from '../../src/trace/trace.js';
import { writeTrace } from '../../src/trace/write.js';
import type { Card } from '../card.js';
import { execute, type Job, type Outcome, Testbed } from '../testbed.js';
import { revokeRepeatedly } from './revoke.js';
import { type Run, summarize } from './run.js';
import { JOBS, parseSpec, type Spec } from './spec.js';
import { watchCard } from './watch.js';

export interface LabOptions {
  out: string;
  /** Where the jobs' traces are kept. One that is there already is not recorded again. */
  traces: string;
  python: string;
  /** For one run, from the start of its turn. */
  timeout: number;
  /** Ends all runs. */
  signal: AbortSignal;
}

interface Turn extends Pick<Run, 'cardBytes' | 'revocations'> {
  outcome: Outcome;
}

/** Each holds about a GiB of host memory. */
const MAX_WAITING_JOBS = 12;
/** What a crowded card has free, as a share of the job's peak. */
const CROWDED_SHARE = 0.75;

function remember<T>(known: Map<string, T>, key: string, make: () => T): T {
  const value = known.get(key) ?? make();
  known.set(key, value);
  return value;
}

/** A recorded trace marks whole periods, each of which may be several of the script's steps. */
function stepsPerMark(trace: Trace, launchesPerStep: number): number {
  const measured = measuredPart(trace);
  return Math.max(1, Math.round(countLaunches(measured) / countSteps(measured) / launchesPerStep));
}

export class Lab {
  readonly finished: Run[] = [];
  /** Whatever uses the GPU waits here for its turn. */
  readonly inTurn = pLimit(1);
  private readonly nvml = new Nvml();
  private readonly admit = pLimit(MAX_WAITING_JOBS);
  private readonly runs = new Map<string, Promise<Run>>();
  private readonly traces = new Map<string, Promise<Trace>>();

  constructor(
    readonly card: Card,
    readonly options: LabOptions,
    private readonly onRun: (run: Run) => void,
  ) {}

  /** Throws unless the job ends well. */
  async run(name: string): Promise<Run> {
    const run = await this.attempt(name);
    if (run.failure) throw new UserError(`${name} ${run.failure}`);
    return run;
  }

  attempt(name: string): Promise<Run> {
    return remember(this.runs, name, () => this.perform(name));
  }

  /** Waits for the runs that a failed check left behind. */
  async idle(): Promise<void> {
    await Promise.allSettled(this.runs.values());
  }

  traceFile(job: string): string {
    return join(this.options.traces, `${job}.trace.gz`);
  }

  trace(job: string): Promise<Trace> {
    return remember(this.traces, job, async () => {
      if (!existsSync(this.traceFile(job))) await this.run(`${job}:record`);
      return readTrace(this.traceFile(job));
    });
  }

  private async perform(name: string): Promise<Run> {
    const spec = parseSpec(name);
    const trace = spec.oversubscription || spec.crowded ? await this.trace(spec.job) : undefined;
    const peak = trace ? peakBytes(trace) : 0;
    const budgetBytes = spec.oversubscription && Math.ceil(peak / spec.oversubscription);
    const job = this.jobFor(spec, peak, budgetBytes);
    const { outcome, ...seen } = await this.admit(() =>
      Testbed.with({ donorGpus: [] }, (testbed) => this.takeTurn(testbed, job, spec, peak)),
    );

    const { recording } = outcome;
    const file = join(this.options.out, name.replace(/[^\w.=-]+/g, '_'));
    writeFileSync(`${file}.log`, outcome.stderr);
    if (recording && spec.timeline) writeTimeline(`${file}.timeline.json`, recording);
    if (recording && spec.record && !outcome.failure) {
      writeTrace(this.traceFile(spec.job), traceOf(recording.records), `${spec.job} on ${this.card.name}`);
    }
    const run: Run = { name, ...summarize(outcome), ...seen, budgetBytes };
    if (trace && budgetBytes && recording) {
      const launchesPerStep = countLaunches(recording.records) / run.stepsMs.length;
      run.boundMs = boundMs(trace, budgetBytes, this.card.hostRate) / stepsPerMark(trace, launchesPerStep);
    }
    this.finished.push(run);
    this.onRun(run);
    return run;
  }

  private jobFor(spec: Spec, peak: number, gpuMemory: number | undefined): Job {
    const [file, ...words] = JOBS[spec.job];
    const paths = ['gpu-check/wait_turn.py', `jobs/${file}`].map((path) => join(packageRoot, 'bench', path));
    const job = { command: [this.options.python, ...paths, ...words, ...spec.flags], env: spec.env };
    if (spec.native) return job;
    if (spec.crowded) {
      return { ...job, command: [process.execPath, script('src/cli/main.js'), 'run', '--', ...job.command] };
    }
    // The pager moves more than the bare overflow, since it moves ahead of need.
    const roomy = Math.min(2 * (peak - (gpuMemory ?? 0)), this.card.freeBytes - (gpuMemory ?? 0) - 4 * GiB);
    const loopbackPeer = spec.loopback === 'roomy' ? [roomy] : spec.loopback;
    return {
      ...job,
      hook: { gpuMemory, loopbackPeer, policy: spec.policy, allocator: spec.keep ? 'keep' : 'auto' },
      listen: spec.record || spec.timeline ? 'timed' : spec.fits ? undefined : 'plain',
    };
  }

  /** Starts the job now, and lets it past its imports when the card is free. */
  private async takeTurn(testbed: Testbed, job: Job, spec: Spec, peak: number): Promise<Turn> {
    const stop = new AbortController();
    const abort = (): void => {
      stop.abort();
    };
    const signal = AbortSignal.any([stop.signal, this.options.signal]);
    let onReady: (go?: () => void) => void;
    const ready = new Promise<(() => void) | undefined>((resolve) => (onReady = resolve));
    const onLine: Job['onLine'] = (line, child) => {
      if (line === 'ready') onReady(() => child.stdin.end('go\n'));
    };
    const ended = testbed.run({ ...job, onLine, signal });
    const go = await Promise.race([ready, ended.then(() => undefined)]);
    if (!go) return { outcome: await ended, cardBytes: 0 };

    return this.inTurn(async () => {
      const timer = setTimeout(abort, 1000 * this.options.timeout);
      const release = spec.crowded ? await crowdCard(Math.floor(CROWDED_SHARE * peak), signal) : undefined;
      const mostUsed = watchCard(this.nvml, this.card.uuid);
      go();
      const [outcome, revocations] = await Promise.all([
        ended,
        spec.revoke ? revokeRepeatedly(testbed, ended) : undefined,
      ]);
      clearTimeout(timer);
      const cardBytes = mostUsed();
      await release?.();
      return { outcome, cardBytes, revocations };
    }).finally(abort);
  }
}

/** Has another process take all of the card but `freeBytes`, until the result is called. */
function crowdCard(freeBytes: number, signal: AbortSignal): Promise<() => Promise<Outcome>> {
  return new Promise((resolve, reject) => {
    const ended: Promise<Outcome> = execute({
      command: [process.execPath, script('bench/gpu-check/hog.js'), String(freeBytes)],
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
