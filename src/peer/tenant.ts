import type { Hello, Stats } from '../protocol/messages.js';
import type { Policy } from '../protocol/policy.js';
import { sum } from '../sum.js';
import type { Gpu } from './topology.js';

/** A job keeps its claims for this long after it last grew or moved data, so that a pause shifts no lease. */
const BUSY_MS = 10_000;

const NO_STATS: Stats = {
  type: 'stats',
  state: 'running',
  busy: false,
  budgetBytes: 0,
  hostLimitBytes: 0,
  frames: 0,
  liveBytes: 0,
  peakBytes: 0,
  cardBytes: 0,
  hostBytes: 0,
  donorBytes: [],
  failedDonors: [],
  launches: 0,
  faults: 0,
  prefetches: 0,
  stallNs: 0,
  mappingCalls: 0,
  bytes: { toPeer: 0, fromPeer: 0, toHost: 0, fromHost: 0 },
  donorTraffic: [],
  planId: 0,
};

const movedBytes = ({ bytes }: Stats): number => sum(Object.values(bytes), Number);

/** One hook's context on one card, as the daemon knows it. Times are in milliseconds. */
export class Tenant {
  stats = NO_STATS;
  /** One for each donor of its `hello`. */
  leases: number[];
  private busyAt = -Infinity;

  constructor(
    readonly hello: Hello,
    readonly policy: Policy,
    readonly card: Gpu,
    readonly peer: { pid: number; uid: number },
  ) {
    this.leases = hello.donors.map(() => 0);
  }

  update(stats: Stats, now: number): void {
    if (stats.peakBytes > this.stats.peakBytes || movedBytes(stats) > movedBytes(this.stats)) this.busyAt = now;
    this.stats = stats;
  }

  /** The bytes that it needs room for. Reports fall at any point of a step, so a busy job is judged by its peak. */
  demandBytes(now: number): number {
    return now - this.busyAt < BUSY_MS ? this.stats.peakBytes : this.stats.liveBytes;
  }

  /** What a busy job needs beyond its budget. An idle or a stopped one gains nothing from a fast link. */
  overflowBytes(now: number): number {
    if (now - this.busyAt >= BUSY_MS) return 0;
    const { peakBytes, budgetBytes } = this.stats;
    // Frames are not filled to the last byte, so a job starts to page a little before its budget is reached.
    return Math.max(peakBytes - budgetBytes, movedBytes(this.stats) > 0 ? this.hello.frameBytes : 0);
  }

  /** The place of a real donor in its `hello`, or -1. */
  placeOf(donor: Gpu): number {
    return this.hello.donors.findIndex(({ gpu, loopbackBytes }) => gpu === donor.uuid && loopbackBytes === 0);
  }

  leaseOn(donor: Gpu): number {
    return this.leases[this.placeOf(donor)] ?? 0;
  }

  heldOn(donor: Gpu): number {
    return this.stats.donorBytes[this.placeOf(donor)] ?? 0;
  }
}
