// The daemon's status as `huvm status` shows it.
import type { ContextStatus, GpuStatus, JobStatus, Status } from '../protocol/control.js';
import { formatSize } from '../sizes.js';
import { sum } from '../sum.js';
import { clip, table, wrap } from '../text.js';
import { describeVerdict } from '../verdict/verdict.js';

const COLUMNS = 100;
const INDENT = '  ';
const GPU_NAME_COLUMNS = 24;
const USE_COLUMNS = 46;

const right = (columns: number): 'right'[] => Array<'right'>(columns).fill('right');

/** Who holds what there, and whether it lends. A lease is only a right, and holds nothing. */
function usesOf(gpu: GpuStatus, jobs: JobStatus[]): string[] {
  if (gpu.lost) return ['it does not answer'];
  const own = (context: ContextStatus): number => (context.gpu === gpu.uuid ? context.cardBytes : 0);
  const lent = ({ donors }: ContextStatus): number => sum(donors, (d) => (d.gpu === gpu.uuid ? d.heldBytes : 0));
  const holdings = [
    ...jobs.map(({ job, contexts }) => ({ bytes: sum(contexts, own), how: `held by ${job}` })),
    ...jobs.map(({ job, contexts }) => ({ bytes: sum(contexts, lent), how: `lent to ${job}` })),
  ];
  const otherBytes = gpu.totalBytes - gpu.freeBytes - sum(holdings, ({ bytes }) => bytes);
  holdings.push({
    bytes: otherBytes,
    how: `held by the driver${gpu.strangers.length > 0 ? ' and other processes' : ''}`,
  });
  return [
    ...holdings
      .filter(({ bytes }) => bytes > 0)
      .map(({ bytes, how }) => clip(`${formatSize(bytes)} ${how}`, USE_COLUMNS)),
    ...wrap(gpu.notLending ? `cannot lend: ${gpu.notLending}` : 'can lend', USE_COLUMNS),
  ];
}

function gpuTable({ gpus, jobs }: Status): string {
  const rows = gpus.flatMap((gpu) => {
    const facts = [
      String(gpu.index),
      clip(gpu.name, GPU_NAME_COLUMNS),
      ...[gpu.totalBytes, gpu.freeBytes].map(formatSize),
    ];
    return usesOf(gpu, jobs).map((use, line) => [...facts.map((fact) => (line === 0 ? fact : '')), use]);
  });
  return table([['GPU', 'NAME', 'MEMORY', 'FREE', 'USE'], ...rows], ['left', 'left', ...right(2)]);
}

function stateOf({ state, stopped, idle, thrashing }: ContextStatus): string {
  if (stopped) return 'stopped';
  if (state === 'suspending' || state === 'suspended') return state;
  return idle ? 'idle' : thrashing ? 'thrashing' : 'running';
}

function cellsOf(context: ContextStatus, gpus: GpuStatus[]): string[] {
  const { peakBytes, budgetBytes, cardBytes, hostBytes, donors, verdict } = context;
  return [
    stateOf(context),
    String(context.pid),
    String(gpus.find(({ uuid }) => uuid === context.gpu)?.index),
    formatSize(peakBytes),
    // A budget that is never reached is handed out unasked, and would look like memory that the job holds.
    peakBytes <= budgetBytes ? 'fits' : formatSize(budgetBytes),
    ...[cardBytes, sum(donors, ({ heldBytes }) => heldBytes), hostBytes].map(formatSize),
    `${Math.round(100 * verdict.speed)}%`,
  ];
}

/** The lines under a job's rows. */
function notesOf({ uid, namespace, pod, command, verdict, contexts }: JobStatus): string[] {
  const total = (read: (context: ContextStatus) => number): number => sum(contexts, read);
  const noPeers = contexts.find((context) => context.noPeers)?.noPeers;
  const remadeBytes = total((context) => context.remadeBytes);
  const paging = [
    contexts.some(({ planId }) => planId > 0) ? 'has a plan' : 'no plan',
    `${total(({ faults }) => faults)} faults`,
    remadeBytes > 0 && `remade ${formatSize(remadeBytes)} in ${(total(({ remakeNs }) => remakeNs) / 1e9).toFixed(1)} s`,
    noPeers && verdict.cause !== 'no-peers' && `no peers, since ${noPeers}`,
  ];
  const notes = [
    ...(verdict.cause === 'none' ? [] : [describeVerdict(verdict)]),
    ...(total(({ timedNs }) => timedNs) > 0 ? [paging.filter(Boolean).join('; ')] : []),
  ];
  const columns = COLUMNS - INDENT.length;
  const who = clip(`${pod ? `pod ${namespace}/${pod}` : `uid ${uid}`}: ${command}`, columns);
  return [who, ...notes.flatMap((note) => wrap(note, columns))].map((line) => INDENT + line);
}

function jobTable({ jobs, gpus }: Status): string {
  if (jobs.length === 0) return 'No job is using a GPU.';
  const head = 'STATE PID GPU PEAK BUDGET CARD PEERS HOST SPEED'.split(' ');
  const cells = [head, ...jobs.flatMap(({ contexts }) => contexts.map((context) => cellsOf(context, gpus)))];
  const names = ['JOB', ...jobs.flatMap(({ job, contexts }) => contexts.map(() => job))];
  const align = ['left' as const, ...right(head.length - 1)];
  // The names get whatever room the figures leave.
  const nameColumns = Math.max(8, COLUMNS - table(cells, align).indexOf('\n') - 2);
  const rows = cells.map((row, at) => [clip(names[at], nameColumns), ...row]);
  const [heading, ...lines] = table(rows, ['left', ...align]).split('\n');
  return [heading, ...jobs.flatMap((job) => [...lines.splice(0, job.contexts.length), ...notesOf(job)])].join('\n');
}

export function describeStatus(status: Status): string {
  const machine = status.emulated ? 'an emulated machine' : `driver ${status.driver}`;
  const title = wrap(`Daemon ${status.pid} on ${machine}, at ${status.socket}`, COLUMNS).join('\n');
  return [title, gpuTable(status), jobTable(status)].join('\n\n');
}
