// Runs each workload natively, and then in each variant.
import { UserError } from '../src/errors.js';
import type { Policy } from '../src/protocol/policy.js';
import { formatSize } from '../src/sizes.js';
import { boundMs, roundTripMs } from '../src/trace/bound.js';
import { peakBytes } from '../src/trace/trace.js';
import type { Card } from './card.js';
import { mean } from './measure.js';
import { type Findings, isRival, ratioText, type Result, type Rival, RIVALS, variantOf } from './results.js';
import { type Observers, Schedule } from './schedule.js';
import { type Site, Testbed } from './testbed.js';
import type { Measurement, Setting, Workload } from './workloads.js';

export interface Variant {
  /** A rival runs the command with its flag and no budget, so its oversubscription is what it turns out to be. */
  policy: Policy | Rival;
  allocator: 'auto' | 'keep';
  recompute: 'auto' | 'off';
  oversubscription: number;
  site: Site;
  loopbackPeer?: number[];
}

export function resultOf(
  { name, trace }: Workload,
  { policy, allocator, recompute }: Pick<Variant, 'policy' | 'allocator' | 'recompute'>,
  { verified, repeatsMs, faults, mappingCalls, remadeBytes, reruns, bytes }: Measurement,
  { budgetBytes, nativeMs, hostRate }: { budgetBytes: number; nativeMs: number; hostRate: number },
): Result {
  return {
    workload: name,
    policy,
    allocator,
    recompute,
    oversubscription: Number((peakBytes(trace) / budgetBytes).toFixed(3)),
    budgetBytes,
    verified,
    stepMs: mean(repeatsMs),
    repeatsMs,
    nativeMs,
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

function measureVariant(workload: Workload, variant: Variant, card: Card, setting: Setting): Promise<Measurement> {
  const { policy, allocator, recompute, loopbackPeer } = variant;
  const gpuMemory = budgetFor(workload, variant.oversubscription);
  if (!isRival(policy) && gpuMemory > card.freeBytes) {
    throw new UserError(`a budget of ${formatSize(gpuMemory)} is more than the card's ${formatSize(card.freeBytes)}`);
  }
  const own = isRival(policy)
    ? { extraArguments: [RIVALS[policy]] }
    : { hook: { gpuMemory, policy, allocator, recompute, loopbackPeer } };
  return Testbed.with(variant.site, (testbed) => workload.measure(testbed, { ...setting, ...own }));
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
      const run = schedule.add(`${workload.name} ${variantOf(variant)} ${ratioText(variant.oversubscription)}`);
      const measured = schedule.inTurn(() => run((setting) => measureVariant(workload, variant, card, setting)));
      const [measurement, nativeMs] = await Promise.all([measured, native]);
      if (!measurement || nativeMs === undefined) return [];
      const ownPeak = isRival(variant.policy) ? measurement.peakBytes : undefined;
      const budgetBytes = ownPeak ?? budgetFor(workload, variant.oversubscription);
      return [resultOf(workload, variant, measurement, { budgetBytes, nativeMs, hostRate: card.hostRate })];
    });
  });
  return { results: (await Promise.all(results)).flat(), failures: schedule.failures };
}
