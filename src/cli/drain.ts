import { setTimeout as sleep } from 'node:timers/promises';
import { isJobOf } from '../background.js';
import { ask, operatorSocket } from '../daemon/client.js';
import { addDrain, readDrains, removeDrain } from '../daemon/drains.js';
import { messageOf, UserError } from '../errors.js';
import { HANDOVER_MS } from '../peer/borrowers.js';
import { Nvml } from '../peer/nvml.js';
import { findGpu } from '../peer/topology.js';
import type { GpuStatus } from '../protocol/control.js';
import { say } from '../say.js';
import { isAsleep, wake } from '../wake.js';

export interface DrainOptions {
  reason: string;
  timeout?: number;
  wake?: boolean;
}

const POLL_MS = 50;
/** A job may take memory in the moment before it learns that its lease has ended. It reports that within this long. */
const SETTLE_MS = 300;
const NOTICE_MS = 10_000;

type Seen = Pick<GpuStatus, 'index' | 'uuid' | 'borrowers' | 'strangers'> & Partial<GpuStatus>;

/** Returns a function that looks at the GPUs. Without a daemon, any process may be a borrower until its leases end. */
function watchGpus(socket: string): () => Promise<Seen[]> {
  let nvml: Nvml | undefined;
  let answeredAt = performance.now();
  return async () => {
    const status = await ask(socket, 'status');
    if (status) answeredAt = performance.now();
    if (status?.gpus.some(({ drains }) => !drains)) throw new UserError('the daemon is too old to drain (restart it)');
    if (status) return status.gpus;
    try {
      nvml ??= new Nvml();
    } catch (error) {
      throw new UserError(`no daemon is at ${socket}, and ${messageOf(error)}`);
    }
    const mayBorrow = performance.now() - answeredAt < HANDOVER_MS;
    return nvml.devices.map(({ uuid }, index) => {
      const strangers = [...(nvml?.usage(index)?.processes.keys() ?? [])];
      return { index, uuid, strangers, borrowers: mayBorrow ? strangers : [] };
    });
  };
}

/** Keeps the suspended ones among `pids` awake, and puts all others back. */
function keepAwake(awake: Map<number, () => void>, pids: number[]): void {
  for (const pid of new Set([...awake.keys(), ...pids])) {
    try {
      if (pids.includes(pid)) {
        if (!isAsleep(pid)) continue;
        awake.set(pid, wake(pid));
        say(`process ${pid} is suspended, and may run until it has given its memory back`);
      } else {
        const putBack = awake.get(pid);
        awake.delete(pid);
        putBack?.();
      }
    } catch (error) {
      const hasEnded = ['ESRCH', 'ENOENT'].includes((error as NodeJS.ErrnoException).code ?? '');
      if (!hasEnded) throw new UserError(`cannot wake process ${pid}, or put it back: ${messageOf(error)}`);
    }
  }
}

const describe = (pids: number[]): string =>
  pids.map((pid) => `process ${pid}${isAsleep(pid) ? ' (suspended: try --wake)' : ''}`).join(', ');

export async function drain(ids: string[], { reason, timeout = Infinity, wake }: DrainOptions): Promise<void> {
  const socket = operatorSocket();
  const look = watchGpus(socket);
  const all = await look();
  const uuids = ids.map((id) => findGpu(all, id).uuid);
  for (const uuid of uuids) addDrain(socket, { uuid, reason });

  const awake = new Map<number, () => void>();
  // A job that has slept through a restart of the daemon has not said what it holds.
  const hasOverslept = (pid: number): boolean => (awake.has(pid) || isAsleep(pid)) && isJobOf(socket, pid);
  process.on('exit', () => keepAwake(awake, []));
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => process.exit(1));
  const startedAt = performance.now();
  let [borrowedAt, noticeAt] = [startedAt, startedAt + NOTICE_MS];
  for (let now = startedAt; ; await sleep(POLL_MS), now = performance.now()) {
    const gpus = (await look()).filter(({ uuid }) => uuids.includes(uuid));
    if (gpus.some(({ drains }) => drains && !drains.includes(reason))) {
      throw new UserError("the drain has been withdrawn, or is neither root's nor the daemon's user's");
    }
    const pids = [
      ...new Set(gpus.flatMap(({ borrowers, strangers }) => [...borrowers, ...strangers.filter(hasOverslept)])),
    ];
    if (wake) keepAwake(awake, pids);
    if (pids.length === 0 && now - borrowedAt >= SETTLE_MS) return;
    if (pids.length === 0) continue;
    borrowedAt = now;
    if (now - startedAt > 1000 * timeout) {
      throw new UserError(`memory is still borrowed after ${timeout} s, by ${describe(pids)}; the drain stands`);
    }
    if (now < noticeAt) continue;
    say(`still waiting for ${describe(pids)}; the drain stands if you stop waiting`);
    noticeAt = Infinity;
  }
}

export async function undrain(ids: string[], { reason }: { reason?: string }): Promise<void> {
  const socket = operatorSocket();
  const all = await watchGpus(socket)();
  const uuids = ids.map((id) => findGpu(all, id).uuid);
  for (const found of readDrains(socket)) {
    if (uuids.includes(found.uuid) && found.reason === (reason ?? found.reason)) removeDrain(socket, found);
  }
}
