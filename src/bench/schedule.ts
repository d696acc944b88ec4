import { availableParallelism } from 'node:os';
import pLimit, { type LimitFunction } from 'p-limit';
import { UserError } from '../errors.js';
import type { Recording } from '../trace/recording.js';
import { mean } from './measure.js';
import type { Failure } from './results.js';
import type { Site } from './testbed.js';
import type { Setting } from './workloads.js';

export interface Observers {
  /** Given the share of all runs that is done. */
  onProgress?: (share: number) => void;
  /** Asks for every launch and copy under huvm to be timed. `run` names the run. */
  onTimed?: (recording: Recording, run: string) => void;
}

/** More would add little, and each run holds its records in memory. */
const MAX_PARALLEL_RUNS = 4;

/** Keeps track of a benchmark's runs. One that fails is noted, and the others go on. */
export class Schedule {
  readonly failures: Failure[] = [];
  /** A real card takes one run at a time. An emulated clock does not depend on how busy the real machine is. */
  readonly inTurn: LimitFunction;
  private readonly shares: number[] = [];

  constructor(
    { machine }: Site,
    private readonly observers: Observers,
  ) {
    this.inTurn = pLimit(machine ? Math.min(availableParallelism(), MAX_PARALLEL_RUNS) : 1);
  }

  /** Counts a run in. The result performs it, and gives undefined if it fails. */
  add(run: string): <T>(task: (setting: Setting) => Promise<T>) => Promise<T | undefined> {
    const { onProgress, onTimed } = this.observers;
    const index = this.shares.push(0) - 1;
    const advance = (share: number): void => {
      this.shares[index] = share;
      onProgress?.(mean(this.shares));
    };
    return async (task) => {
      try {
        return await task({ onProgress: advance, onTimed: onTimed && ((recording) => onTimed(recording, run)) });
      } catch (error) {
        if (!(error instanceof UserError)) throw error;
        this.failures.push({ run, error: error.message });
        return undefined;
      } finally {
        advance(1);
      }
    };
  }
}
