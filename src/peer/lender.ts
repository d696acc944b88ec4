// Keeps the leases of one machine in step with its GPUs and its jobs.
import type { Resources } from '../pager/resources.js';
import { usesLanes, usesLeases } from '../protocol/policy.js';
import { sum } from '../sum.js';
import { shareOut, trim, type Loan, type Offer } from './broker.js';
import { laneRates, type Route } from './lanes.js';
import type { Usage } from './nvml.js';
import { NO_BORROW } from './policies.js';
import { membersOf, type Quotas } from './quotas.js';
import { raise } from './shares.js';
import { headroomOf, spareBytesOf, survey, type Survey } from './spare.js';
import type { Tenant } from './tenant.js';
import { whyNoPath, type Gpu } from './topology.js';

export interface LendingRules {
  lenders: Gpu[];
  /** What stays free on each donor. By default 1 GiB, or an eighth of a small card. */
  headroomBytes?: number;
  maxLeaseBytes: number;
  quotas: Quotas;
}

/** A plan moves blocks out early and brings them back late, so it has more off the card than the overflow. */
const NEED_FACTOR = 2;

export class Lender {
  readonly tenants = new Set<Tenant>();
  /** An operator's way to have every lease back for a while. */
  paused = false;
  /** For each GPU, the reasons for which it is drained. */
  drains: string[][] = [];
  private surveys: (Survey | undefined)[] = [];
  /** Of the tenants that page. */
  private routes = new Map<Tenant, Route>();
  private busy = new Set<Gpu>();
  private now = 0;

  constructor(
    readonly gpus: Gpu[],
    public rules: LendingRules,
  ) {}

  mayLend(donor: Gpu): boolean {
    return this.rules.lenders.includes(donor) && this.gpus.some((card) => !whyNoPath(card, donor));
  }

  /** Undefined while the GPU lends. */
  whyNotLending(donor: Gpu): string | undefined {
    const found = this.surveys[donor.index];
    if (!this.rules.lenders.includes(donor)) return 'it is not in --lend-gpus';
    if (!this.mayLend(donor)) return donor.closed ?? 'it has no fast link to another GPU';
    if (this.drains[donor.index]?.length) return `it is drained (${this.drains[donor.index].join(', ')})`;
    if (this.paused) return 'lending is paused';
    if (!found) return 'it does not answer';
    if (found.foreign) return "a process that is not huvm's uses it";
    return this.spareOn(donor) <= this.headroomOf(donor) ? 'it has no spare memory' : undefined;
  }

  surveyOf(gpu: Gpu): Survey | undefined {
    return this.surveys[gpu.index];
  }

  spareOn(gpu: Gpu): number {
    const found = this.surveyOf(gpu);
    return found ? spareBytesOf(found, this.ownersOf(gpu), this.now) : 0;
  }

  ownersOf(gpu: Gpu): Tenant[] {
    return [...this.tenants].filter(({ card }) => card === gpu);
  }

  /** Whether a job of the GPU's own pages. */
  isBusy(gpu: Gpu): boolean {
    return this.busy.has(gpu);
  }

  /** Takes in what NVML says of some GPUs. `usages` has the latest for each of the machine's. */
  observe(gpus: Gpu[], usages: (Usage | undefined)[], isJob: (pid: number) => boolean): void {
    const tenants = [...this.tenants];
    const unlisted = tenants.filter(({ card, peer }) => !usages[card.index]?.processes.has(peer.pid));
    for (const gpu of gpus) {
      const usage = usages[gpu.index];
      this.surveys[gpu.index] = usage && survey(gpu, usage, { tenants, isJob, unlisted });
    }
  }

  /** Sets every tenant's leases. */
  rebalance(now: number): void {
    const tenants = [...this.tenants];
    this.now = now;
    const needs = tenants.map((tenant) => NEED_FACTOR * tenant.overflowBytes(now));
    const caps = this.capsOf(tenants, needs);
    const offers = this.gpus.map((gpu) => this.offerOf(gpu));
    const borrowers = tenants.map((tenant, at) => ({
      needBytes: Math.min(needs[at], caps[at]),
      loans: this.gpus.map((gpu) => this.loanOf(tenant, gpu)),
    }));
    shareOut(offers, borrowers).forEach((shares, at) => {
      const tenant = tenants[at];
      const leases = tenant.hello.donors.map(({ loopbackBytes }, place) =>
        mayBorrow(tenant, place) && !this.paused ? Math.min(loopbackBytes, this.rules.maxLeaseBytes) : 0,
      );
      for (const gpu of this.gpus) if (shares[gpu.index] > 0) leases[tenant.placeOf(gpu)] = shares[gpu.index];
      tenant.leases = trim(leases, tenant.stats.donorBytes, caps[at]);
    });
    const paging = tenants.filter((_, at) => needs[at] > 0);
    this.routes = new Map(paging.map((tenant) => [tenant, this.routeOf(tenant)]));
    this.busy = new Set(paging.map(({ card }) => card));
  }

  /** What a tenant has to plan with. */
  resourcesOf(tenant: Tenant): Resources {
    const { card, hello, leases, stats } = tenant;
    const route = this.routes.get(tenant) ?? this.routeOf(tenant);
    const others = [...this.routes.values()].filter((other) => other !== route);
    const { hostRate, donorRates } = laneRates(route, others);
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
    const { frames, hostLimitBytes } = stats;
    return { frames, frameBytes: hello.frameBytes, hostLimitBytes, hostRate: share, donors };
  }

  private routeOf(tenant: Tenant): Route {
    return {
      card: tenant.card,
      donors: this.gpus.filter((gpu) => usesLanes(tenant.policy) && tenant.leaseOn(gpu) > 0),
    };
  }

  private headroomOf(gpu: Gpu): number {
    return this.rules.headroomBytes ?? headroomOf(gpu);
  }

  /** The most that each tenant may borrow in all. */
  private capsOf(tenants: Tenant[], needs: number[]): number[] {
    const members = membersOf(tenants, this.rules.quotas, 'peerMemory');
    const most = sum(this.gpus, ({ totalBytes }) => totalBytes);
    const fill = (levels: number[], tops: number[]): number[] =>
      raise(
        most * tenants.length,
        members,
        levels,
        tops.map((top) => Math.min(top, most)),
      );
    return fill(
      fill(
        needs.map(() => 0),
        needs,
      ),
      needs.map(() => most),
    );
  }

  offerOf(gpu: Gpu): Offer {
    const spareBytes = this.whyNotLending(gpu) ? 0 : this.spareOn(gpu) - this.headroomOf(gpu);
    return {
      spareBytes,
      contextBytes: gpu.contextBytes,
      maxBytes: this.rules.maxLeaseBytes,
      occupied: this.ownersOf(gpu).length > 0,
    };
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

const mayBorrow = (tenant: Tenant, place: number): boolean =>
  place >= 0 &&
  usesLeases(tenant.policy) &&
  tenant.hello.policy !== NO_BORROW &&
  !tenant.stats.failedDonors.includes(place) &&
  !tenant.isAway();
