// Runs each workload natively, and then in each variant.
import { UserError } from '../errors.js';
import type { Policy } from '../protocol/policy.js';
import { formatSize, MAX_FRAME_BYTES, MIN_BLOCK_BYTES, roomFor } from '../sizes.js';
import { sum } from '../sum.js';
import { boundMs, roundTripMs } from '../trace/bound.js';
import { peakBytes } from '../trace/trace.js';
import type { Card } from './card.js';
import { mean } from './measure.js';
import { MAX_OVERSUBSCRIPTION } from './options.js';
import { type Findings, isRival, ratioText, type Result, type Rival, RIVALS, variantOf } from './results.js';
import { type Observers, Schedule } from './schedule.js';
import { findLeastBudget } from './search.js';
import { type Site, Testbed } from './testbed.js';
import type { Measurement, Setting, Workload } from './workloads.js';

export interface Variant {
  /** A rival runs the command with its flag and no budget, so its oversubscription is what it turns out to be. */
  policy: Policy | Rival;
  allocator: 'auto' | 'keep';
  recompute: 'auto' | 'off';
  /** One of these gives the budget. `targetSpeed` is a percentage of native speed, for which it is searched. */
  oversubscription?: number;
  gpuMemory?: number;
  targetSpeed?: number;
  site: Site;
  loopbackPeer?: number[];
}

export function resultOf(
  { name, trace }: Workload,
  { policy, allocator, recompute }: Pick<Variant, 'policy' | 'allocator' | 'recompute'>,
  { verified, repeatsMs, faults, mappingCalls, remadeBytes, reruns, bytes, estimatedSpeed }: Measurement,
  { budgetBytes, nativeMs, hostRate }: { budgetBytes: number; nativeMs: number; hostRate: number },
): Result {
  return {
    workload: name,
    policy,
    allocator,
    recompute,
    oversubscription: Number((peakBytes(trace) / budgetBytes).toFixed(3)),
    peakBytes: peakBytes(trace),
    budgetBytes,
    verified,
    stepMs: mean(repeatsMs),
    repeatsMs,
    nativeMs,
    estimatedSpeed: estimatedSpeed ?? null,
    boundMs: boundMs(trace, budgetBytes, hostRate),
    roundTripMs: roundTripMs(trace, budgetBytes, hostRate),
    faults,
    mappingCalls,
    remadeBytes,
    reruns,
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
    workload.measure(testbed, { ...setting, onTimed: undefined }),
  );
  if (verified === false) throw new UserError('the native run found wrong data');
  return mean(repeatsMs);
}

interface Run {
  budgetBytes: number;
  measurement: Measurement;
}

async function measureVariant(workload: Workload, variant: Variant, card: Card, setting: Setting): Promise<Run> {
  const { policy, allocator, recompute, loopbackPeer } = variant;
  const gpuMemory = variant.gpuMemory ?? budgetFor(workload, variant.oversubscription ?? 1);
  if (!isRival(policy) && gpuMemory > card.freeBytes) {
    throw new UserError(`a budget of ${formatSize(gpuMemory)} is more than the card's ${formatSize(card.freeBytes)}`);
  }
  const own = isRival(policy)
    ? { extraArguments: [RIVALS[policy]] }
    : { hook: { gpuMemory, policy, allocator, recompute, loopbackPeer } };
  const measurement = await Testbed.with(variant.site, (testbed) => workload.measure(testbed, { ...setting, ...own }));
  return { budgetBytes: (isRival(policy) && measurement.peakBytes) || gpuMemory, measurement };
}

async function searchVariant(
  workload: Workload,
  variant: Variant,
  card: Card,
  setting: Setting,
  nativeMs: number,
): Promise<Run> {
  const { targetSpeed = 100, loopbackPeer = [] } = variant;
  const speedOf = ({ measurement }: Run): number => (100 * nativeMs) / mean(measurement.repeatsMs);
  const peak = peakBytes(workload.trace);
  const run = await findLeastBudget({
    leastBytes: Math.max(MIN_BLOCK_BYTES, peak / MAX_OVERSUBSCRIPTION),
    mostBytes: Math.min(roomFor(peak, MAX_FRAME_BYTES), card.freeBytes - sum(loopbackPeer, Number)),
    run: (gpuMemory, onProgress) =>
      measureVariant(workload, { ...variant, gpuMemory }, card, { ...setting, onProgress }),
    reaches(run) {
      if (run.measurement.verified === false)
        throw new UserError(`a run on ${formatSize(run.budgetBytes)} found wrong data`);
      return speedOf(run) >= targetSpeed;
    },
    onProgress: setting.onProgress,
  });
  if (speedOf(run) >= targetSpeed) return run;
  throw new UserError(
    `even a budget of ${formatSize(run.budgetBytes)} gives only ${speedOf(run).toFixed(1)}% of native speed`,
  );
}

function budgetText({ oversubscription = 1, gpuMemory, targetSpeed }: Variant): string {
  if (targetSpeed !== undefined) return `for ${targetSpeed}%`;
  return gpuMemory === undefined ? ratioText(oversubscription) : formatSize(gpuMemory);
}

/** The results keep the order of the workloads and variants. */
export async function runVariants(
  workloads: readonly Workload[],
  variants: readonly Variant[],
  card: Card,
  observers: Observers = {},
): Promise<Findings> {
  const [{ site }] = variants;
  const schedule = new Schedule(site, observers);
  const results = workloads.flatMap((workload) => {
    const runNative = schedule.add(`${workload.name} native`);
    const native = schedule.inTurn(() => runNative((setting) => measureNative(workload, site, card, setting)));
    return variants.map(async (variant) => {
      const { targetSpeed } = variant;
      const run = schedule.add(`${workload.name} ${variantOf(variant)} ${budgetText(variant)}`);
      const search = (nativeMs?: number) =>
        nativeMs === undefined
          ? undefined
          : schedule.inTurn(() => run((setting) => searchVariant(workload, variant, card, setting, nativeMs)));
      const measured =
        targetSpeed === undefined
          ? schedule.inTurn(() => run((setting) => measureVariant(workload, variant, card, setting)))
          : native.then(search);
      const [done, nativeMs] = await Promise.all([measured, native]);
      if (!done || nativeMs === undefined) return [];
      const { budgetBytes, measurement } = done;
      return [
        {
          ...resultOf(workload, variant, measurement, { budgetBytes, nativeMs, hostRate: card.hostRate }),
          targetSpeed,
        },
      ];
    });
  });
  return { results: (await Promise.all(results)).flat(), failures: schedule.failures };
}
