// The operator's limits, and how they sort tenants into users and jobs.
import { groupBy } from '../group-by.js';
import type { Member } from './shares.js';
import type { Tenant, User } from './tenant.js';

export const MAX_USERS_PER_GPU = 64;

export interface Quota {
  /** On each card. */
  gpuMemory?: number;
  /** On all donors together. */
  peerMemory?: number;
  hostMemory?: number;
}

export interface UserQuota extends Quota {
  maxWeight?: number;
  /** Of the daemon's own memory, for the past of all of the user's jobs. */
  historyMemory?: number;
}

/** `gpuMemory` and `hostMemory` are for all jobs together. */
export interface Quotas extends Omit<Quota, 'peerMemory'> {
  /** How many users each card must stay able to serve: see `firmShares` in budgets.ts. */
  usersPerGpu?: number;
  job?: Quota;
  user?: UserQuota;
  /** By uid. What an entry leaves out is as in `user`. */
  users?: Map<number, UserQuota>;
}

export const quotaOf = ({ user, users }: Quotas, who: User): UserQuota => ({
  ...user,
  ...(typeof who === 'number' && users?.get(who)),
});

/**
 * The user and the job of each tenant. `asked` is a tenant's own limit, which is the whole job's. Against other users
 * a user weighs as much as the operator allows, so neither a high weight nor many jobs win anything from them.
 */
export function membersOf(
  tenants: Tenant[],
  quotas: Quotas,
  tier: keyof Quota,
  asked: (tenant: Tenant) => number = () => Infinity,
): Member[] {
  const members = new Map<Tenant, Member>();
  const heaviest = (group: Tenant[]): number => Math.max(...group.map(({ hello }) => hello.weight));
  for (const [who, ofUser] of groupBy(tenants, ({ user }) => user)) {
    const quota = quotaOf(quotas, who);
    const user = { weight: Math.min(heaviest(ofUser), quota.maxWeight ?? 1), maxBytes: quota[tier] ?? Infinity };
    for (const ofJob of groupBy(ofUser, ({ hello }) => hello.job).values()) {
      const maxBytes = Math.min(quotas.job?.[tier] ?? Infinity, Math.max(...ofJob.map(asked)));
      const groups = [user, { weight: heaviest(ofJob), maxBytes }];
      for (const tenant of ofJob) members.set(tenant, { groups });
    }
  }
  return tenants.map((tenant) => members.get(tenant)!);
}
