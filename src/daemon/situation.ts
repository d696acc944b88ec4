// Gathers what the daemon knows of one context, for its verdict.
import { NO_BORROW } from '../peer/policies.js';
import type { Lender } from '../peer/lender.js';
import { quotaOf } from '../peer/quotas.js';
import { headroomOf } from '../peer/spare.js';
import type { Tenant } from '../peer/tenant.js';
import { whyNoPath, type Gpu } from '../peer/topology.js';
import type { Verdict } from '../protocol/control.js';
import { usesLeases, usesPlans } from '../protocol/policy.js';
import { sum } from '../sum.js';
import type { Explanation, Situation } from '../verdict/situation.js';
import { judge } from '../verdict/verdict.js';

const ofPolicy = ({ policy }: Tenant): Explanation => ({
  reason: `HUVM_POLICY is ${policy}`,
  remedy: 'unset HUVM_POLICY',
});

function whyNoPlan(tenant: Tenant): Explanation | undefined {
  const { hello, policy, stats, pace, planning } = tenant;
  if (hello.check) return { reason: '--mode check tries every launch', remedy: 'leave that flag out' };
  if (!usesPlans(policy)) return ofPolicy(tenant);
  if (stats.planId > 0) return pace.window?.mostlyFaults ? { reason: 'its steps stray from the last one' } : undefined;
  if (planning === 'failed') return { reason: "planning failed, as the daemon's log shows" };
  return { reason: planning === 'unfit' ? 'no layout of its step fits the budget' : 'its steps have not repeated' };
}

function whyNoLease(lender: Lender, tenant: Tenant, donor: Gpu): Explanation {
  const [place, name] = [tenant.placeOf(donor), `GPU ${donor.index}`];
  const notLending = lender.whyNotLending(donor);
  if (notLending) {
    const undrain = lender.drains[donor.index]?.length ? `huvm undrain ${donor.index}` : undefined;
    const remedy = undrain ?? 'huvm status says what keeps each GPU from lending';
    return { reason: `${name} does not lend: ${notLending}`, remedy };
  }
  if (place < 0)
    return { reason: `${name} is hidden from it`, remedy: `--donor-gpus ${donor.index} would let it borrow` };
  if (tenant.stats.failedDonors.includes(place)) return { reason: `${name} has failed it`, remedy: 'run huvm doctor' };
  return { reason: `other borrowers, or the operator's limits, leave it nothing of ${name}` };
}

/** Undefined for a context that has a lease. Of the GPUs that it could reach, one that does lend speaks for all. */
export function whyNoPeers(lender: Lender, tenant: Tenant): Explanation | undefined {
  if (tenant.leases.some((bytes) => bytes > 0)) return undefined;
  const reachable = lender.gpus.filter((gpu) => !whyNoPath(tenant.card, gpu));
  if (reachable.length === 0) return { reason: 'no other GPU has a fast link to its card' };
  if (tenant.hello.policy === NO_BORROW) return { reason: 'it runs with --no-borrow', remedy: 'leave that flag out' };
  if (!usesLeases(tenant.policy)) return ofPolicy(tenant);
  const donor = reachable.find((gpu) => !lender.whyNotLending(gpu)) ?? reachable.find((gpu) => lender.mayLend(gpu));
  return whyNoLease(lender, tenant, donor ?? reachable[0]);
}

function neighboursOf(lender: Lender, tenant: Tenant): Situation['neighbours'] {
  const { card } = tenant;
  const owners = lender.ownersOf(card);
  const others = owners.filter((owner) => !owner.isOfSameJob(tenant)).sort((a, b) => b.heldAtHome() - a.heldAtHome());
  const overdueBytes = sum([...lender.tenants], (other) => Math.max(0, other.heldOn(card) - other.leaseOn(card)));
  const survey = lender.surveyOf(card);
  const ownersBytes = sum(owners, (owner) => owner.heldAtHome() + card.contextBytes);
  const foreignBytes = survey?.foreign ? card.totalBytes - survey.freeBytes - survey.lentBytes - ownersBytes : 0;
  const [largest] = others;
  // A pod cannot suspend anything, and has other pids than the daemon.
  const maySuspend = largest?.user === tenant.peer.uid && largest.heldAtHome() > foreignBytes;
  return {
    bytes: sum(others, (other) => other.heldAtHome()) + Math.max(0, foreignBytes) + overdueBytes,
    overdueBytes,
    pid: maySuspend ? largest.peer.pid : undefined,
  };
}

export function verdictOf(lender: Lender, tenant: Tenant): Verdict {
  const { hello, stats, card, pace } = tenant;
  if (!pace.window) return { speed: 1, cause: 'none' };
  const { quotas } = lender.rules;
  const limits = [quotas, quotas.job, quotaOf(quotas, tenant.user)].map((quota) => quota?.gpuMemory ?? Infinity);
  const siblings = lender.ownersOf(card).filter((owner) => owner !== tenant && owner.isOfSameJob(tenant));
  return judge({
    hello,
    stats,
    window: pace.window,
    linkRate: card.hostRate,
    cardBytes: card.totalBytes - headroomOf(card) - card.contextBytes - tenant.loopbackBytes(),
    quotaBytes: Math.min(...limits),
    siblingBytes: sum(siblings, (sibling) => sibling.stats.peakBytes),
    neighbours: neighboursOf(lender, tenant),
    noPlan: whyNoPlan(tenant),
    noPeers: whyNoPeers(lender, tenant),
  });
}
