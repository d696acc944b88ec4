// Runs the cases' programs side by side on the one card, natively and under huvm.
import { mkdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import pLimit, { type LimitFunction } from 'p-limit';
import { type Card, watchFreeBytes } from '../../src/bench/card.js';
import { execute } from '../../src/bench/child.js';
import { type Job, type Outcome, Testbed } from '../../src/bench/testbed.js';
import { UserError } from '../../src/errors.js';
import { packageRoot } from '../../src/paths.js';
import { GiB } from '../../src/sizes.js';
import { remember } from '../support/remember.js';
import { Trainer } from '../support/trainer.js';
import { Turns } from '../support/turns.js';
import { budgetOf, type Case } from './cases.js';
import { type Counters, withCounters } from './counters.js';

export interface RunnerOptions {
  python: string;
  nvcc: string;
  jobs: number;
  /** For one run, in seconds from its start. */
  timeout: number;
  /** Ends all runs. */
  signal: AbortSignal;
}

export interface Run extends Outcome {
  seconds: number;
}

export interface PagedRun extends Run {
  counters: Counters;
  /** The most that it added to the card's use, as NVML reports it. Only for a run that was alone. */
  cardBytes?: number;
}

const SOURCES = join(packageRoot, 'checks/compat/cases');
const BINARIES = join(packageRoot, 'build/compat-programs');
const TURNS_FILE = join(packageRoot, 'build/compat.lock');
const WAIT_TURN = join(packageRoot, 'checks/support/wait_turn.py');
const NVCC_FLAGS = ['-std=c++20', '-O2', '-arch=native', '--cudart=static', '--default-stream=per-thread'];
/** Each job would otherwise start a thread, or a compiler, for every core. */
const ONE_CORE = { OMP_NUM_THREADS: '1', OPENBLAS_NUM_THREADS: '1', TORCHINDUCTOR_COMPILE_THREADS: '1' };
const HOST_MEMORY = 6 * GiB;
const WATCH_MS = 20;

export class Runner {
  private readonly admit: LimitFunction;
  private readonly turns = new Turns();
  private readonly freeBytes: () => number;
  private readonly binaries = new Map<string, Promise<string>>();
  private readonly nativeRuns = new Map<string, Promise<Run[]>>();

  constructor(
    card: Card,
    private readonly options: RunnerOptions,
  ) {
    this.admit = pLimit(options.jobs);
    this.freeBytes = watchFreeBytes(card);
  }

  /** Two runs, which cases of the same program share. */
  async natives(row: Case): Promise<Run[]> {
    const job = await this.jobFor(row);
    const run = (): Promise<Run> =>
      row.nativesAlone
        ? Testbed.with({}, (testbed) => this.alone(testbed, job))
        : this.sideBySide((signal) => execute({ ...job, signal }));
    return remember(this.nativeRuns, JSON.stringify(job), () => Promise.all([run(), run()]));
  }

  async paged(row: Case): Promise<PagedRun> {
    const { command, env } = await this.jobFor(row);
    const hook = { ...row.hook, gpuMemory: budgetOf(row), hostMemory: HOST_MEMORY };
    const underHuvm = <T>(start: (testbed: Testbed, job: Job) => Promise<T>) =>
      Testbed.with({ donorGpus: [] }, (testbed) => {
        const path = `${testbed.socket}-counters`;
        const job = { command, hook, env: { ...env, HUVM_RECORDER: path } };
        return withCounters(path, async (counters) => ({ ...(await start(testbed, job)), counters }));
      });
    if (row.alone) return underHuvm((testbed, job) => this.alone(testbed, job));
    return this.sideBySide((signal) => underHuvm((testbed, job) => testbed.run({ ...job, signal })));
  }

  private sideBySide<T>(task: (signal: AbortSignal) => Promise<T>): Promise<T & { seconds: number }> {
    return this.admit(() => this.turns.take(1, true, () => this.inTime(task)));
  }

  /** The job does its imports at once, and the rest when no other uses the card. */
  private async alone(testbed: Testbed, job: Job): Promise<Run & { cardBytes: number }> {
    const stop = new AbortController();
    const trainer = new Trainer('its imports', testbed, {
      ...job,
      command: job.command.toSpliced(1, 0, WAIT_TURN),
      signal: AbortSignal.any([stop.signal, this.options.signal]),
    });
    const watch = async (signal: AbortSignal) => {
      signal.addEventListener('abort', () => stop.abort());
      const before = this.freeBytes();
      let cardBytes = 0;
      const timer = setInterval(() => (cardBytes = Math.max(cardBytes, before - this.freeBytes() || 0)), WATCH_MS);
      const outcome = await trainer.runToEnd().finally(() => clearInterval(timer));
      return { ...outcome, cardBytes };
    };
    await trainer.ready;
    return this.turns.take(0, false, () => this.inTime(watch));
  }

  private async inTime<T>(task: (signal: AbortSignal) => Promise<T>): Promise<T & { seconds: number }> {
    if (this.options.signal.aborted) throw new UserError('the deadline came first');
    const late = new AbortController();
    const timer = setTimeout(() => late.abort(), 1000 * this.options.timeout);
    const begun = performance.now();
    const result = await task(AbortSignal.any([late.signal, this.options.signal])).finally(() => clearTimeout(timer));
    return { ...result, seconds: (performance.now() - begun) / 1000 };
  }

  private async jobFor({ program: [file, ...words], launcher = [], env }: Case): Promise<Job> {
    const source = join(SOURCES, file);
    const start = file.endsWith('.cu')
      ? [await remember(this.binaries, source, () => this.build(source))]
      : [this.options.python, ...launcher, source];
    return { command: [...start, ...words], env: { ...ONE_CORE, TURNS_FILE, ...env } };
  }

  private async build(source: string): Promise<string> {
    mkdirSync(BINARIES, { recursive: true });
    const binary = join(BINARIES, basename(source, '.cu'));
    const command = [this.options.nvcc, ...NVCC_FLAGS, source, '-o', binary];
    const { failure, stderr } = await this.sideBySide((signal) => execute({ command, signal }));
    if (failure) throw new UserError(`nvcc ${failure}\n${stderr}`);
    return binary;
  }
}
