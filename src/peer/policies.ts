// What HUVM_POLICY can say. The hook passes it on, and itself only asks whether it means the full policy.
import { POLICIES, type Policy } from '../protocol/policy.js';

/** The full policy, for a job that is to have no lease. */
export const NO_BORROW = 'no-borrow';
export const POLICY_NAMES = [...POLICIES, NO_BORROW];

export const policyOf = (name: string | undefined): Policy | undefined =>
  !name || name === NO_BORROW ? 'full' : POLICIES.find((policy) => policy === name);
