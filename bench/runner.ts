// Runs each workload natively, and then in each variant.
import { availableParallelism } from 'node:os';
import pLimit from 'p-limit';
import { UserError } from '../src/errors.js';
import type { Policy } from '../src/protocol/policy.js';
import { formatSize } from '../src/sizes.js';
import { boundMs } from '../src/trace/bound.js';
import type { Recording } from '../src/trace/recording.js';
import { peakBytes } from '../src/trace/trace.js';
import type { Card } from './card.js';
import { mean } from './measure.js';
import { type Failure, ratioText, type Result, variantOf } from './results.js';
import { type Site, Testbed } from './testbed.js';
import type { Measurement, Setting, Workload } from './workloads.js';

export interface Variant {
  /** `save_on_cpu` runs the command with --save-on-cpu and no budget, so its oversubscription is what it turns out to be. */
  policy: Policy | 'save_on_cpu';
  allocator: 'auto' | 'keep';
  oversubscription: number;
  site: Site;
  loopbackPeer?: number[];
}

export interface Observers {
  /** Given the share of all runs that is done. */
  onProgress?: (share: number) => void;
  /** Asks for every launch and copy to be timed. `run` names the run. */
  onTimed?: (recording: Recording, run: string) => void;
}

/** More would add little, and each run holds its records in memory. */
const MAX_PARALLEL_RUNS = 4;

export function resultOf(
  { name, trace }: Workload,
  { policy, allocator }: Pick<Variant, 'policy' | 'allocator'>,
  { verified, repeatsMs, faults, mappingCalls, bytes }: Measurement,
  { budgetBytes, nativeMs, hostRate }: { budgetBytes: number; nativeMs: number; hostRate: number },
): Result {
  return {
    workload: name,
    policy,
    allocator,
    oversubscription: Number((peakBytes(trace) / budgetBytes).toFixed(3)),
    budgetBytes,
    verified,
    stepMs: mean(repeatsMs),
    repeatsMs,
    nativeMs,
    boundMs: boundMs(trace, budgetBytes, hostRate),
    faults,
    mappingCalls,
    bytes,
  };
}

export const budgetFor = (workload: Workload, oversubscription: number): number =>
  Math.ceil(peakBytes(workload.trace) / oversubscription);

/** A job that the card cannot hold has no native run there, so the recorded durations stand for it. */
export async function measureNative(
  workload: Workload,
  { machine }: Site,
  card: Card,
  setting: Setting = {},
): Promise<number> {
  if (peakBytes(workload.trace) > card.freeBytes) return boundMs(workload.trace, Infinity, card.hostRate);
  const { verified, repeatsMs } = await Testbed.with({ machine, donorGpus: [] }, (testbed) =>
    workload.measure(testbed, setting),
  );
  if (verified === false) throw new UserError('the native run found wrong data');
  return mean(repeatsMs);
}

/** A run that fails is reported, and the others go on. The results keep the order of the workloads and variants. */
export async function runVariants(
  workloads: readonly Workload[],
  variants: readonly Variant[],
  card: Card,
  { onProgress, onTimed }: Observers = {},
): Promise<{ results: Result[]; failures: Failure[] }> {
  const [{ site }] = variants;
  // An emulated clock does not depend on how busy the real machine is.
  const inTurn = pLimit(site.machine ? Math.min(availableParallelism(), MAX_PARALLEL_RUNS) : 1);
  const failures: Failure[] = [];
  const shares: number[] = [];

  function schedule<T>(run: string, task: (setting: Setting) => Promise<T>): Promise<T | undefined> {
    const index = shares.push(0) - 1;
    const advance = (share: number): void => {
      shares[index] = share;
      onProgress?.(mean(shares));
    };
    return inTurn(async () => {
      try {
        return await task({ onProgress: advance });
      } catch (error) {
        if (!(error instanceof UserError)) throw error;
        failures.push({ run, error: error.message });
        return undefined;
      } finally {
        advance(1);
      }
    });
  }

  async function runVariant(
    workload: Workload,
    variant: Variant,
    native: Promise<number | undefined>,
  ): Promise<Result[]> {
    const { policy, allocator, oversubscription, loopbackPeer } = variant;
    const run = `${workload.name} ${variantOf(variant)} ${ratioText(oversubscription)}`;
    const gpuMemory = budgetFor(workload, oversubscription);
    const measurement = await schedule(run, (setting) => {
      if (policy === 'save_on_cpu') {
        setting.extraArguments = ['--save-on-cpu'];
      } else if (gpuMemory > card.freeBytes) {
        throw new UserError(
          `a budget of ${formatSize(gpuMemory)} is more than the card's ${formatSize(card.freeBytes)}`,
        );
      } else {
        setting.hook = { gpuMemory, policy, allocator, loopbackPeer };
      }
      if (onTimed)
        setting.onTimed = (recording) => {
          onTimed(recording, run);
        };
      return Testbed.with(variant.site, (testbed) => workload.measure(testbed, setting));
    });
    const nativeMs = await native;
    if (!measurement || nativeMs === undefined) return [];
    const budgetBytes = policy === 'save_on_cpu' ? (measurement.peakBytes ?? gpuMemory) : gpuMemory;
    return [resultOf(workload, variant, measurement, { budgetBytes, nativeMs, hostRate: card.hostRate })];
  }

  const results = workloads.flatMap((workload) => {
    const native = schedule(`${workload.name} native`, (setting) => measureNative(workload, site, card, setting));
    return variants.map((variant) => runVariant(workload, variant, native));
  });
  return { results: (await Promise.all(results)).flat(), failures };
}
