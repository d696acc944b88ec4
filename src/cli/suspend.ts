import { setTimeout as sleep } from 'node:timers/promises';
import { ask } from '../daemon/client.js';
import { UserError } from '../errors.js';
import type { Stats } from '../protocol/messages.js';
import { say } from '../say.js';
import { printable } from '../text.js';
import { findStatus } from './status.js';

const POLL_MS = 20;
const NOTICE_MS = 10_000;

/** Asks, and returns the states of the job's contexts once they are `done`. */
async function steer(
  request: 'suspend' | 'resume',
  id: string,
  done: (states: Stats['state'][]) => boolean,
  why: string,
): Promise<Stats['state'][]> {
  const { socket } = await findStatus(
    ({ job, namespace, pod, contexts }) =>
      job === id || `${namespace}/${pod}` === id || contexts.some(({ pid }) => String(pid) === id),
  );
  const gone = new UserError(`the daemon at ${socket} has gone`);
  const ruling = await ask(socket, request, id);
  if (!ruling) throw gone;
  if ('error' in ruling) throw new UserError(ruling.error);
  const notice = setTimeout(
    () => say(`still waiting: ${why} (the request stands if you stop waiting)`),
    NOTICE_MS,
  ).unref();
  for (; ; await sleep(POLL_MS)) {
    const status = await ask(socket, 'status');
    if (!status) throw gone;
    const found = status.jobs.find(
      ({ job, contexts }) => job === ruling.job && contexts.some(({ pid }) => ruling.pids.includes(pid)),
    );
    const states = found?.contexts.map(({ state }) => state) ?? [];
    if (!done(states)) continue;
    clearTimeout(notice);
    return states;
  }
}

export async function suspend(id: string): Promise<void> {
  const done = (states: string[]): boolean =>
    states.includes('refused') || states.every((state) => state === 'suspended');
  const states = await steer('suspend', id, done, 'the job must finish its queued work, and copy its data to the host');
  if (states.length === 0) throw new UserError(`job ${printable(id)} has ended`);
  if (!states.includes('refused')) return;
  await resume(id);
  throw new UserError(`cannot suspend ${printable(id)}: its host limit, or the host, has no room for all of its data`);
}

export async function resume(id: string): Promise<void> {
  await steer(
    'resume',
    id,
    (states) => states.every((state) => state === 'running'),
    'the card must have room for what cannot be paged',
  );
}
