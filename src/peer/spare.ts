// What one GPU can lend now, from what NVML and the hooks say of it.
import { GiB } from '../sizes.js';
import { sum } from '../sum.js';
import type { Usage } from './nvml.js';
import type { Tenant } from './tenant.js';
import type { Gpu } from './topology.js';

export interface Survey {
  freeBytes: number;
  /** What is free or lent, net of the borrowers' contexts. */
  unusedBytes: number;
  /** What borrowers hold there, their contexts included. */
  lentBytes: number;
  hasContext: Set<Tenant>;
  /** How many processes that are not huvm's use it. */
  foreign: number;
}

export interface Census {
  tenants: Tenant[];
  /** Whether a process belongs to one of the daemon's jobs, which may have a context before it has a connection. */
  isJob: (pid: number) => boolean;
  /** The tenants that NVML does not list on their own cards, as when the daemon is in a PID namespace. */
  unlisted: Tenant[];
}

/** What the driver may need later on, for new contexts, lazily loaded modules and kernels' stacks. */
export const headroomOf = (gpu: Gpu): number => Math.min(GiB, gpu.totalBytes / 8);

function countForeign(gpu: Gpu, usage: Usage, { tenants, isJob, unlisted }: Census): number {
  const known = new Set(tenants.map(({ peer }) => peer.pid));
  const unknown = [...usage.processes.keys()].filter((pid) => !known.has(pid) && !isJob(pid));
  // Where pids cannot be compared, processes are counted.
  const mayBeHere = (tenant: Tenant): boolean => tenant.card === gpu || tenant.leaseOn(gpu) + tenant.heldOn(gpu) > 0;
  return Math.max(0, unknown.length - unlisted.filter(mayBeHere).length);
}

export function survey(gpu: Gpu, usage: Usage, census: Census): Survey {
  const { tenants } = census;
  const owners = tenants.filter(({ card }) => card === gpu);
  const borrowers = tenants.filter((tenant) => tenant.placeOf(gpu) >= 0);
  const hasContext = new Set(borrowers.filter((tenant) => usage.processes.has(tenant.peer.pid) || tenant.heldOn(gpu)));

  // NVML's figure for a process is as fresh as the free memory; a hook's may be from before its last burst.
  const listed = new Set<number>();
  let [held, lentBytes] = [0, 0];
  for (const tenant of hasContext) {
    const { pid } = tenant.peer;
    const isOwner = owners.some(({ peer }) => peer.pid === pid);
    const used = isOwner ? 0 : (usage.processes.get(pid) ?? 0);
    if (listed.has(pid)) continue;
    if (used > 0) listed.add(pid);
    held += used > 0 ? Math.max(0, used - gpu.contextBytes) : tenant.heldOn(gpu);
    lentBytes += used || tenant.heldOn(gpu);
  }

  const { freeBytes } = usage;
  return { freeBytes, unusedBytes: freeBytes + held, lentBytes, hasContext, foreign: countForeign(gpu, usage, census) };
}

/** What is unused, less what the GPU's own jobs are about to take. */
export function spareBytesOf({ unusedBytes }: Survey, owners: Tenant[], now: number): number {
  const growth = (owner: Tenant): number =>
    Math.max(0, Math.min(owner.limits.budgetBytes, owner.demandBytes(now)) - owner.stats.cardBytes);
  return unusedBytes - sum(owners, growth);
}
