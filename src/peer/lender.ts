// Keeps the leases of one machine in step with its GPUs and its jobs.
import type { Resources } from '../pager/resources.js';
import { usesLanes, usesLeases } from '../protocol/policy.js';
import { GiB } from '../sizes.js';
import { sum } from '../sum.js';
import { shareOut, type Loan, type Offer } from './broker.js';
import { laneRates, type Route } from './lanes.js';
import type { Usage } from './nvml.js';
import { survey, type Survey } from './spare.js';
import type { Tenant } from './tenant.js';
import { whyNoPath, type Gpu } from './topology.js';

export interface LendingRules {
  lenders: Gpu[];
  /** What stays free on each donor. By default 1 GiB, or an eighth of a small card. */
  headroomBytes?: number;
  maxLeaseBytes: number;
}

/** A plan moves blocks out early and brings them back late, so it has more off the card than the overflow. */
const NEED_FACTOR = 2;

export class Lender {
  readonly tenants = new Set<Tenant>();
  /** An operator's way to have every lease back for a while. */
  paused = false;
  private surveys: (Survey | undefined)[] = [];
  private now = 0;

  constructor(
    readonly gpus: Gpu[],
    private readonly rules: LendingRules,
  ) {}

  mayLend(donor: Gpu): boolean {
    return this.rules.lenders.includes(donor) && this.gpus.some((card) => !whyNoPath(card, donor));
  }

  /** Undefined while the GPU lends. */
  whyNotLending(donor: Gpu): string | undefined {
    const found = this.surveys[donor.index];
    if (!this.rules.lenders.includes(donor)) return 'it is not in --lend-gpus';
    if (!this.mayLend(donor)) return donor.closed ?? 'it has no fast link to another GPU';
    if (this.paused) return 'lending is paused';
    if (!found) return 'it does not answer';
    if (found.foreign) return "a process that is not huvm's uses it";
    return found.spareBytes <= this.headroomOf(donor) ? 'it has no spare memory' : undefined;
  }

  surveyOf(gpu: Gpu): Survey | undefined {
    return this.surveys[gpu.index];
  }

  /** Sets every tenant's leases. `usages` has one entry for each GPU. */
  rebalance(usages: (Usage | undefined)[], isJob: (pid: number) => boolean, now: number): void {
    const tenants = [...this.tenants];
    const unlisted = tenants.filter(({ card, peer }) => !usages[card.index]?.processes.has(peer.pid));
    const census = { tenants, isJob, unlisted, now };
    this.now = now;
    this.surveys = usages.map((usage, index) => usage && survey(this.gpus[index], usage, census));

    const offers = this.gpus.map((gpu) => this.offerOf(gpu));
    const borrowers = tenants.map((tenant) => ({
      needBytes: NEED_FACTOR * tenant.overflowBytes(now),
      loans: this.gpus.map((gpu) => this.loanOf(tenant, gpu)),
    }));
    shareOut(offers, borrowers).forEach((leases, at) => {
      const tenant = tenants[at];
      tenant.leases = tenant.hello.donors.map(({ loopbackBytes }, place) =>
        mayBorrow(tenant, place) && !this.paused ? Math.min(loopbackBytes, this.rules.maxLeaseBytes) : 0,
      );
      for (const gpu of this.gpus) if (leases[gpu.index] > 0) tenant.leases[tenant.placeOf(gpu)] = leases[gpu.index];
    });
  }

  /** What a tenant has to plan with. */
  resourcesOf(tenant: Tenant): Resources {
    const { card, hello, leases, stats } = tenant;
    const others = [...this.tenants].filter((other) => other !== tenant && other.overflowBytes(this.now) > 0);
    const route = this.routeOf(tenant);
    const { hostRate, donorRates } = laneRates(
      route,
      others.map((other) => this.routeOf(other)),
    );
    // Loopback donors have no link of their own, so their lanes are shares of the card's.
    const isLoopbackLane = hello.donors.map(
      ({ loopbackBytes }, place) => usesLanes(tenant.policy) && loopbackBytes > 0 && leases[place] > 0,
    );
    const share = hostRate / (1 + sum(isLoopbackLane, Number));

    const donors = hello.donors.map(({ gpu, loopbackBytes }, place) => ({
      leaseBytes: leases[place],
      rate: loopbackBytes > 0 ? card.copyRate : (card.peerRates[this.gpus.findIndex(({ uuid }) => uuid === gpu)] ?? 0),
      hostRate: isLoopbackLane[place] ? share : (donorRates[route.donors.findIndex(({ uuid }) => uuid === gpu)] ?? 0),
    }));
    const { frameBytes, hostLimitBytes } = hello;
    return { frames: stats.frames, frameBytes, hostLimitBytes, hostRate: share, donors };
  }

  private routeOf(tenant: Tenant): Route {
    return {
      card: tenant.card,
      donors: this.gpus.filter((gpu) => usesLanes(tenant.policy) && tenant.leaseOn(gpu) > 0),
    };
  }

  private headroomOf(gpu: Gpu): number {
    return this.rules.headroomBytes ?? Math.min(GiB, gpu.totalBytes / 8);
  }

  private offerOf(gpu: Gpu): Offer {
    const spareBytes = this.whyNotLending(gpu) ? 0 : (this.surveyOf(gpu)?.spareBytes ?? 0) - this.headroomOf(gpu);
    return { spareBytes, contextBytes: gpu.contextBytes, maxBytes: this.rules.maxLeaseBytes };
  }

  private loanOf(tenant: Tenant, donor: Gpu): Loan {
    return {
      allowed: mayBorrow(tenant, tenant.placeOf(donor)) && !whyNoPath(tenant.card, donor),
      leaseBytes: tenant.leaseOn(donor),
      heldBytes: tenant.heldOn(donor),
      hasContext: this.surveyOf(donor)?.hasContext.has(tenant) ?? false,
    };
  }
}

const mayBorrow = ({ policy, stats }: Tenant, place: number): boolean =>
  place >= 0 && usesLeases(policy) && !stats.failedDonors.includes(place);
