// The processes that belong to the daemon's jobs, whether or not they have connected. They may use CUDA late, or never.
import { allPids, isJobOf, isRunning, startTimeOf } from '../background.js';
import type { Gpu } from '../peer/topology.js';

export class JobProcesses {
  /** By pid. `gpu` is where the daemon has sent it, until it has arrived. */
  private readonly known = new Map<number, { startTime?: string; gpu?: Gpu }>();

  constructor(private readonly socket: string) {}

  watch(pid: number, gpu?: Gpu): void {
    this.known.set(pid, { startTime: startTimeOf(pid), gpu });
  }

  includes(pid: number): boolean {
    return this.known.has(pid) || isJobOf(this.socket, pid);
  }

  headingFor(gpu: Gpu): number {
    return [...this.known.values()].filter((process) => process.gpu === gpu).length;
  }

  /** A job lasts as long as any of its processes, also those that its first one left behind. */
  areAny(): boolean {
    if (this.known.size > 0) return true;
    for (const pid of allPids()) if (pid !== process.pid && isJobOf(this.socket, pid)) this.watch(pid);
    return this.known.size > 0;
  }

  /** A process that is still connected needs no look at /proc. */
  forgetEnded(connected: Set<number>): void {
    for (const [pid, { startTime }] of this.known) {
      if (!connected.has(pid) && !isRunning(pid, startTime)) this.known.delete(pid);
    }
  }
}
