// Jobs during their turn on the card. What is seen here is saved as it is, and judged afterwards.
import { setTimeout } from 'node:timers/promises';
import type { Testbed } from '../../src/bench/testbed.js';
import { ask } from '../../src/daemon/client.js';
import type { ContextStatus } from '../../src/protocol/control.js';
import type { Stretch, Trainer } from '../support/trainer.js';
import type { Run } from './run.js';

export interface Sample {
  /** Milliseconds since the epoch. */
  at: number;
  /** What the card holds beyond what it held when the turn began, as NVML reports it. */
  cardBytes: number;
  /** By the run's name. */
  jobs: Record<string, ContextStatus | undefined>;
}

export interface Scene {
  name: string;
  /** Why it was cut short. */
  failure?: string;
  runs: (Run & { stretches: Stretch[] })[];
  samples: Sample[];
  /** The samples at which something was done or seen. */
  marks: Record<string, Sample | undefined>;
  figures: Record<string, number>;
  daemonLog?: string;
}

const POLL_MS = 20;

export class Studio {
  private readonly freeAtFirst: number;

  constructor(
    readonly scene: Scene,
    readonly testbed: Testbed,
    readonly trainers: Trainer[],
    private readonly freeBytes: () => number,
    readonly signal: AbortSignal,
  ) {
    this.freeAtFirst = freeBytes();
  }

  cardBytes(): number {
    return this.freeAtFirst - this.freeBytes();
  }

  async sample(): Promise<Sample> {
    const { jobs = [] } = (await ask(this.testbed.socket, 'status')) ?? {};
    const contexts = Object.fromEntries(jobs.map(({ job, contexts }) => [job, contexts[0]]));
    const sample = { at: Date.now(), cardBytes: this.cardBytes(), jobs: contexts };
    this.scene.samples.push(sample);
    return sample;
  }

  async mark(label: string): Promise<void> {
    this.scene.marks[label] = await this.sample();
  }

  /** Marks the first sample that is `wanted`, unless `patience` ends first. Says whether there was one. */
  async markWhen(label: string, wanted: (sample: Sample) => boolean, patience: AbortSignal): Promise<boolean> {
    for (; !patience.aborted && !this.signal.aborted; await setTimeout(POLL_MS)) {
      const sample = await this.sample();
      if (!wanted(sample)) continue;
      this.scene.marks[label] = sample;
      return true;
    }
    return false;
  }
}
