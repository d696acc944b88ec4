// The daemon's state: the machine, its jobs and their leases.
import type { Logger } from 'pino';
import { allPids, isJobOf, isRunning, startTimeOf } from '../background.js';
import { Lender, type LendingRules } from '../peer/lender.js';
import type { Nvml } from '../peer/nvml.js';
import type { Tenant } from '../peer/tenant.js';
import type { Gpu } from '../peer/topology.js';
import type { Stats } from '../protocol/messages.js';

/** How often the GPUs are looked at, and so how long a foreign process can go unnoticed. */
export const TICK_MS = 200;

export class Daemon {
  readonly lender: Lender;
  /** For each GPU: leases cut below what the borrower held, and borrowers that found it faulty. */
  readonly counts: { reclaims: number; failures: number }[];
  private readonly listeners = new Map<Tenant, () => void>();
  /** The processes that `huvm run` became, with their start times. They may use CUDA late, or never. */
  private readonly jobs = new Map<number, string | undefined>();

  constructor(
    readonly socket: string,
    readonly nvml: Nvml,
    readonly gpus: Gpu[],
    rules: LendingRules,
    readonly log: Logger,
  ) {
    this.lender = new Lender(gpus, rules);
    this.counts = gpus.map(() => ({ reclaims: 0, failures: 0 }));
  }

  watch(pid: number): void {
    this.jobs.set(pid, startTimeOf(pid));
  }

  /** A job lasts as long as any of its processes, also those that its first one left behind. */
  hasJobs(): boolean {
    if (this.jobs.size > 0 || this.listeners.size > 0) return true;
    for (const pid of allPids()) if (pid !== process.pid && isJobOf(this.socket, pid)) this.watch(pid);
    return this.jobs.size > 0;
  }

  /** `onLeases` is called whenever the tenant's leases may have changed. */
  admit(tenant: Tenant, onLeases: () => void): void {
    const { hello, peer, policy } = tenant;
    this.log.info({ job: hello.job, command: hello.command, gpu: hello.gpu, policy, peer }, 'a job connected');
    this.lender.tenants.add(tenant);
    this.listeners.set(tenant, onLeases);
    this.rebalance();
  }

  update(tenant: Tenant, stats: Stats): void {
    const now = performance.now();
    const claims = (): string =>
      [tenant.overflowBytes(now), tenant.stats.peakBytes, tenant.stats.failedDonors, tenant.stats.donorBytes].join(' ');
    const before = claims();
    for (const [place, { gpu }] of tenant.hello.donors.entries()) {
      if (!stats.failedDonors.includes(place) || tenant.stats.failedDonors.includes(place)) continue;
      this.log.warn({ job: tenant.hello.job, donor: gpu }, 'a donor failed, and is dropped for this job');
      const donor = this.gpus.find(({ uuid }) => uuid === gpu);
      if (donor) this.counts[donor.index].failures++;
    }
    tenant.update(stats, now);
    if (claims() !== before) this.rebalance();
  }

  dismiss(tenant: Tenant): void {
    this.log.info({ job: tenant.hello.job, gpu: tenant.hello.gpu, peer: tenant.peer }, 'a job disconnected');
    this.lender.tenants.delete(tenant);
    this.listeners.delete(tenant);
    // Its context outlives its connection by a moment, and must not pass for a foreign process's.
    this.watch(tenant.peer.pid);
  }

  toggleLending(): void {
    this.lender.paused = !this.lender.paused;
    this.log.info(this.lender.paused ? 'lending is paused' : 'lending goes on');
    this.rebalance();
  }

  tick(): void {
    for (const [pid, startTime] of this.jobs) if (!isRunning(pid, startTime)) this.jobs.delete(pid);
    if (this.listeners.size > 0) this.rebalance();
  }

  /** NVML's calls share the driver's locks with the jobs', so where no GPU lends they are made only for a `report`. */
  rebalance(report = false): void {
    const before = [...this.lender.tenants].map((tenant) => ({ tenant, leases: tenant.leases }));
    const look = report || this.gpus.some((gpu) => this.lender.mayLend(gpu));
    const usages = this.gpus.map(({ index }) => (look ? this.nvml.usage(index) : undefined));
    this.lender.rebalance(usages, (pid) => this.jobs.has(pid) || isJobOf(this.socket, pid), performance.now());
    for (const { tenant, leases } of before) {
      for (const donor of this.gpus) this.noteReclaim(tenant, donor, leases[tenant.placeOf(donor)] ?? 0);
    }
    for (const onLeases of this.listeners.values()) onLeases();
  }

  private noteReclaim(tenant: Tenant, donor: Gpu, formerBytes: number): void {
    const [leaseBytes, heldBytes] = [tenant.leaseOn(donor), tenant.heldOn(donor)];
    if (leaseBytes >= Math.min(formerBytes, heldBytes)) return;
    this.counts[donor.index].reclaims++;
    const reason = this.lender.whyNotLending(donor);
    this.log.info({ job: tenant.hello.job, donor: donor.uuid, leaseBytes, heldBytes, reason }, 'reclaiming a lease');
  }
}
