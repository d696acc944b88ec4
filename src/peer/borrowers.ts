// The processes that still have something borrowed on one GPU. Hooks' reports alone would miss a context that is yet to
// be closed, a killed job whose memory the driver is yet to free, and a job that has lost its connection.
import type { Usage } from './nvml.js';
import type { Tenant } from './tenant.js';
import type { Gpu } from './topology.js';

export const LEASE_VALID_MS = 10_000;
/** By this long after a daemon's end, its jobs have found the next one or have given their leases back. */
export const HANDOVER_MS = LEASE_VALID_MS + 2000;

export class Borrowers {
  pids: number[] = [];
  /** The processes there that have no connection to this daemon. */
  strangers: number[] = [];
  private seen = new Set<number>();

  constructor(
    private readonly gpu: Gpu,
    private readonly startedAt: number,
  ) {}

  observe(usage: Usage | undefined, tenants: Tenant[], now: number): void {
    const pidsOf = (some: Tenant[]): Set<number> => new Set(some.map(({ peer }) => peer.pid));
    const [connected, owners] = [pidsOf(tenants), pidsOf(tenants.filter(({ card }) => card === this.gpu))];
    const visitors = [...(usage?.processes.keys() ?? [])].filter((pid) => !owners.has(pid));
    const holding = pidsOf(tenants.filter((tenant) => tenant.heldOn(this.gpu) > 0));
    this.seen = new Set([...holding, ...visitors.filter((pid) => this.seen.has(pid))]);
    this.strangers = visitors.filter((pid) => !connected.has(pid));
    this.pids = [...new Set([...this.seen, ...(now - this.startedAt < HANDOVER_MS ? this.strangers : [])])];
  }
}
