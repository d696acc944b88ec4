// What one run is like: a pure function of its seed.
import type { EmulatorOptions } from '../../src/emulator/index.js';
import type { JobOptions } from '../../src/environment.js';
import { MiB } from '../../src/sizes.js';
import { Dice } from '../support/dice.js';

export type Mischief = 'plans' | 'errands' | 'leases' | 'budget' | 'host limit' | 'suspensions' | 'garbage';

export interface Draw {
  program: { threads: number; streams: number; steps: number; divergingPercent: number };
  hook: Omit<JobOptions, 'socket'> & { gpuMemory: number };
  /** The job's calls between its exchanges with the daemon. At 0 all threads run freely, so the run does not repeat. */
  lockstep: number;
  fail: NonNullable<EmulatorOptions['fail']>;
  mischief: Mischief[];
}

export const [OUT_OF_MEMORY, UNKNOWN] = [2, 999];
/** About how often a run makes each call. */
const CALLS = Object.entries({
  cuMemcpyAsync: 3000,
  cuMemMap: 1000,
  cuMemUnmap: 800,
  cuMemSetAccess: 1000,
  cuMemCreate: 40,
  cuLaunchKernel: 400,
  cuLaunchKernelEx: 400,
  cuMemsetD8Async: 200,
  cuGraphLaunch: 40,
  cuStreamWaitEvent: 4000,
  cuEventRecord: 6000,
  cuEventCreate: 600,
  cuEventQuery: 3000,
  cuEventSynchronize: 100,
  cuStreamCreate: 16,
});

function failures(dice: Dice): Draw['fail'] {
  const [call, often] = dice.pick(CALLS);
  const error = call === 'cuMemCreate' ? dice.pick([OUT_OF_MEMORY, UNKNOWN]) : UNKNOWN;
  return Array.from({ length: 1 + dice.below(12) }, () => ({ call, nth: 1 + dice.below(often), error }));
}

export function drawFor(seed: number): Draw {
  const dice = new Dice(seed);
  const lockstep = dice.pick([0, 24, 48, 48, 48, 64, 64, 96]);
  // A hook in lockstep has no thread to suspend the job with, and one that has hung up on garbage cannot resume it.
  const last = lockstep === 0 ? 'suspensions' : 'garbage';
  const odds = { plans: 2, errands: 2, leases: 2, budget: 3, 'host limit': 8, [last]: lockstep === 0 ? 2 : 3 };
  const mischief = (Object.keys(odds) as Mischief[]).filter((kind) => dice.oneIn(odds[kind]));
  const remakes = mischief.includes('errands');
  return {
    program: {
      threads: dice.pick([1, 2, 3, 4]),
      streams: dice.pick([1, 2, 4, 6]),
      steps: lockstep ? 12 : 20,
      divergingPercent: dice.pick([0, 5, 10, 10, 15, 20, 30, 100]),
    },
    hook: {
      gpuMemory: dice.pick([24, 40, 48, 48, 56, 56, 64]) * MiB,
      hostMemory: 384 * MiB,
      policy: remakes ? 'full' : dice.pick(['full', 'full', 'one-stage', 'one-stage', 'demand-peer']),
      mode: dice.oneIn(16) ? dice.pick(['check', 'in-place'] as const) : 'paged',
      recompute: remakes || dice.oneIn(2) ? 'auto' : 'off',
      writeThrough: dice.oneIn(5),
      loopbackPeer: dice.oneIn(8) ? [16 * MiB] : undefined,
    },
    lockstep,
    fail: Array.from({ length: dice.below(4) }, () => failures(dice)).flat(),
    mischief,
  };
}
