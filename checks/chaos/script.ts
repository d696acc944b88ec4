// What happens in one run: a pure function of its seed.
import type { JobOptions } from '../../src/environment.js';
import { MiB } from '../../src/sizes.js';
import { Dice } from '../support/dice.js';

export type Settings = Pick<JobOptions, 'gpuMemory' | 'policy' | 'weight' | 'writeThrough'>;

export type Event =
  /** A job without settings is not huvm's. */
  | { type: 'arrive'; job: number; gpu: number; settings?: Settings }
  /** Only `await`, `exit` and `release` wait for a job, so all else hits it in the middle of its work. */
  | { type: 'train'; job: number; layers: number; steps: number }
  | { type: 'await' | 'release' | 'exit' | 'kill' | 'stop' | 'continue'; job: number }
  | { type: 'sleep'; ms: number }
  /** `drained` waits until the jobs that can run have given their leases back, and `audit` until nothing is held. */
  | { type: 'revoke' | 'drained' | 'grant' | 'restart' | 'audit' };

interface Job {
  job: number;
  gpu: number;
  /** A layer takes about 7 MiB, so 45 of them overflow a whole card. */
  mostLayers: number;
  stopped: boolean;
}

const GPUS = 4;
const MOST_JOBS = 5;
const JOBS_ON_A_GPU = 2;
const MOVES = 24;
/** A daemon takes as much CPU to start as a whole run. */
const RESTART_ODDS = 25;

class Author {
  readonly events: Event[] = [];
  private jobs: Job[] = [];
  private arrivals = 0;
  private revoked = false;

  constructor(private readonly dice: Dice) {}

  write(): void {
    this.arrive();
    this.arrive();
    const restartAt = this.dice.below(RESTART_ODDS * MOVES);
    for (let move = 0; move < MOVES; move++) {
      if (move === restartAt && !this.revoked) this.events.push({ type: 'restart' });
      this.move();
      this.events.push({ type: 'sleep', ms: this.dice.pick([0, 0, 5, 20, 60]) });
    }
    // Jobs that run must finish while the others are still stopped.
    for (const { job, stopped } of this.jobs.toSorted((a, b) => Number(a.stopped) - Number(b.stopped))) {
      if (stopped) this.events.push({ type: 'continue', job });
      this.events.push({ type: 'release', job });
    }
    if (this.revoked) this.events.push({ type: 'grant' });
    this.events.push({ type: 'audit' });
  }

  private move(): void {
    const roll = this.dice.below(100);
    if (this.jobs.length === 0 || (roll < 15 && this.jobs.length < MOST_JOBS)) {
      this.arrive();
    } else if (roll >= 88) {
      if (this.revoked && this.dice.below(2) === 0) this.events.push({ type: 'drained' });
      this.revoked = !this.revoked;
      this.events.push({ type: this.revoked ? 'revoke' : 'grant' });
    } else {
      this.disturb(this.dice.pick(this.jobs), roll);
    }
  }

  private disturb(target: Job, roll: number): void {
    const { job, stopped } = target;
    if (roll < 50) {
      this.train(target);
      return;
    }
    const forRunning = ['await', 'await', 'await', 'stop', 'stop', 'release', 'exit', 'kill'] as const;
    const type = this.dice.pick(stopped ? (['continue', 'continue', 'kill'] as const) : forRunning);
    this.events.push({ type, job });
    target.stopped = type === 'stop';
    if (type === 'exit' || type === 'kill') this.jobs = this.jobs.filter((other) => other !== target);
  }

  private arrive(): void {
    const all = Array.from({ length: GPUS }, (_, gpu) => gpu);
    const gpu = this.dice.pick(all.filter((at) => this.jobs.filter((job) => job.gpu === at).length < JOBS_ON_A_GPU));
    const settings = this.dice.below(10) === 0 ? undefined : this.settings();
    // A foreign process can count on the headroom alone.
    const mostLayers = !settings ? 1 : settings.gpuMemory ? 24 : 45;
    const job = { job: this.arrivals++, gpu, mostLayers, stopped: false };
    this.jobs.push(job);
    this.events.push({ type: 'arrive', job: job.job, gpu, settings });
    this.train(job);
  }

  private settings(): Settings {
    return {
      gpuMemory: this.dice.pick([undefined, 32 * MiB, 48 * MiB, 64 * MiB]),
      policy: this.dice.pick(['full', 'full', 'full', 'one-playground', 'demand-peer']),
      weight: this.dice.pick([1, 1, 3]),
      writeThrough: this.dice.below(5) === 0,
    };
  }

  private train({ job, mostLayers }: Job): void {
    const layers = Math.ceil(mostLayers * this.dice.pick([0, 0.3, 0.6, 1, 1]));
    this.events.push({ type: 'train', job, layers, steps: 1 + this.dice.below(30) });
  }
}

export function scriptFor(seed: number): Event[] {
  const author = new Author(new Dice(seed));
  author.write();
  return author.events;
}
