import { setTimeout as sleep } from 'node:timers/promises';
import { ask, socketPath, SYSTEM_SOCKET } from '../daemon/client.js';
import { ownSockets } from '../daemon/own.js';
import { messageOf, UserError } from '../errors.js';
import type { JobStatus, Status } from '../protocol/control.js';
import { printable } from '../text.js';
import { describeStatus } from './status-text.js';

const WATCH_MS = 1000;
const CLEAR_SCREEN = '\x1b[H\x1b[2J';

/** The daemon at HUVM_SOCKET; else, of the system's and the user's own, the first with a job that is `wanted`. */
export async function findStatus(
  wanted = ({ uid }: JobStatus): boolean => uid === process.getuid?.(),
): Promise<Status> {
  const named = process.env.HUVM_SOCKET;
  const sockets = named ? [socketPath(named)] : [SYSTEM_SOCKET, ...ownSockets()];
  const answers = await Promise.allSettled(sockets.map((socket) => ask(socket, 'status')));
  const found = answers.flatMap((answer) => (answer.status === 'fulfilled' && answer.value) || []);
  const status = found.find(({ jobs }) => jobs.some(wanted)) ?? found.at(0);
  if (status) return status;
  for (const answer of answers) if (answer.status === 'rejected') throw answer.reason;
  throw new UserError(
    named ? `no daemon is at ${named} (HUVM_SOCKET)` : 'no daemon is running (`huvm run` starts one)',
  );
}

export async function status({ json, watch }: { json?: boolean; watch?: boolean }): Promise<void> {
  if (!watch) {
    const found = await findStatus();
    return console.log(json ? JSON.stringify(found, null, 2) : describeStatus(found));
  }
  // Daemons come and go with their jobs, so a watch outlasts them.
  for (; ; await sleep(WATCH_MS)) {
    const text = await findStatus().then(
      (found) => (json ? JSON.stringify(found) : `${describeStatus(found)}\n`),
      (error) => (json ? JSON.stringify({ error: messageOf(error) }) : printable(messageOf(error))),
    );
    console.log(process.stdout.isTTY && !json ? CLEAR_SCREEN + text : text);
  }
}
