// What a context has been doing lately, from the reports of its hook. Times are in milliseconds.
import type { Stats } from '../protocol/messages.js';

const PATIENCE_MS = 1500;
/** A hook reports more often than this, unless it is itself holding the job up, which is no idleness. */
const REPORT_MS = 500;
/** A pause up to this long may be part of the job's rhythm, such as the wait for each epoch's first batch. */
const MAX_RHYTHM_MS = 10_000;
/** A stopped job says nothing. */
const SILENCE_MS = 30_000;

export class Activity {
  private quietMs = 0;
  /** The longest recent pause. It is remembered for four times its length, and a like one is then sat out. */
  private rhythm = { ms: 0, until: 0 };

  constructor(private reportedAt: number) {}

  report(stats: Stats, now: number): void {
    if (stats.busy) this.wake(now);
    else this.quietMs += Math.min(now - this.reportedAt, REPORT_MS);
    this.reportedAt = now;
  }

  wake(now: number): void {
    const { quietMs: ms, rhythm } = this;
    if (ms <= MAX_RHYTHM_MS && (now + 4 * ms > rhythm.until || ms > rhythm.ms))
      this.rhythm = { ms, until: now + 4 * ms };
    this.quietMs = 0;
  }

  /** Whether a report is overdue. */
  isSilent(now: number): boolean {
    return now - this.reportedAt > REPORT_MS;
  }

  isIdle(now: number): boolean {
    return this.quietMs >= Math.max(PATIENCE_MS, 1.5 * this.rhythm.ms) || now - this.reportedAt >= SILENCE_MS;
  }
}
