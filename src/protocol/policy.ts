/** Each adds one mechanism to the one before: leases, then plans, then the donors' own links to the host. */
export const POLICIES = ['demand', 'demand-peer', 'one-stage', 'full'] as const;
export type Policy = (typeof POLICIES)[number];

export const usesLeases = (policy: Policy): boolean => policy !== 'demand';
export const usesPlans = (policy: Policy): boolean => policy === 'one-stage' || policy === 'full';
export const usesLanes = (policy: Policy): boolean => policy === 'full';
