import { setTimeout as sleep } from 'node:timers/promises';
import { ask, socketPath, SYSTEM_SOCKET } from '../daemon/client.js';
import { ownSockets } from '../daemon/own.js';
import { messageOf, UserError } from '../errors.js';
import type { ContextStatus, JobStatus, Status } from '../protocol/control.js';
import { formatSize } from '../sizes.js';
import { sum } from '../sum.js';
import { printable, table } from '../text.js';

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

const right = (columns: number): 'right'[] => Array<'right'>(columns).fill('right');

function gpuTable({ gpus }: Status): string {
  const rows = gpus.map((gpu) => [
    ...[String(gpu.index), gpu.name],
    ...[gpu.totalBytes, gpu.freeBytes, gpu.leasedBytes, gpu.lentBytes].map(formatSize),
    gpu.notLending ? `no: ${gpu.notLending}` : 'yes',
  ]);
  return table([['GPU', 'NAME', 'MEMORY', 'FREE', 'LEASED', 'LENT', 'LENDS'], ...rows], ['left', 'left', ...right(4)]);
}

function stateOf({ state, idle, thrashing }: ContextStatus): string {
  if (state === 'suspending' || state === 'suspended') return state;
  return idle ? 'idle' : thrashing ? 'thrashing' : 'running';
}

function jobTable({ jobs, gpus }: Status): string {
  const ifPods = (cell: string): string[] => (jobs.some(({ pod }) => pod) ? [cell] : []);
  const remakes = jobs.some(({ contexts }) => contexts.some(({ remadeBytes }) => remadeBytes > 0));
  const ifRemaking = (cell: string): string[] => (remakes ? [cell] : []);
  const rows = jobs.flatMap(({ job, uid, command, namespace, pod, contexts }) =>
    contexts.map((context) => {
      const { budgetBytes, liveBytes, cardBytes, hostBytes, donors } = context;
      const peerBytes = sum(donors, ({ heldBytes }) => heldBytes);
      return [
        ...[job, stateOf(context), String(uid), String(context.pid)],
        String(gpus.find(({ uuid }) => uuid === context.gpu)?.index),
        ...[budgetBytes, liveBytes, cardBytes, peerBytes, hostBytes].map(formatSize),
        ...[
          String(context.faults),
          `${Math.round(100 * context.stallShare)}%`,
          context.planId > 0 ? 'yes' : 'no',
          ...ifRemaking(`${formatSize(context.remadeBytes)} in ${(context.remakeNs / 1e9).toFixed(1)} s`),
          ...ifPods(pod ? `${namespace}/${pod}` : ''),
          command,
        ],
      ];
    }),
  );
  const head = 'JOB STATE UID PID GPU BUDGET ALLOCATED CARD PEERS HOST FAULTS STALLED PLAN'
    .split(' ')
    .concat(ifRemaking('REMADE'), ifPods('POD'), 'COMMAND');
  return rows.length > 0 ? table([head, ...rows], ['left', 'left', ...right(10)]) : 'No job is using a GPU.';
}

function describe(status: Status): string {
  const machine = status.emulated ? 'an emulated machine' : `driver ${status.driver}`;
  const title = printable(`Daemon ${status.pid} at ${status.socket}, on ${machine}`);
  return [title, gpuTable(status), jobTable(status)].join('\n\n');
}

export async function status({ json, watch }: { json?: boolean; watch?: boolean }): Promise<void> {
  if (!watch) {
    const found = await findStatus();
    return console.log(json ? JSON.stringify(found, null, 2) : describe(found));
  }
  // Daemons come and go with their jobs, so a watch outlasts them.
  for (; ; await sleep(WATCH_MS)) {
    const text = await findStatus().then(
      (found) => (json ? JSON.stringify(found) : `${describe(found)}\n`),
      (error) => (json ? JSON.stringify({ error: messageOf(error) }) : printable(messageOf(error))),
    );
    console.log(process.stdout.isTTY && !json ? CLEAR_SCREEN + text : text);
  }
}
