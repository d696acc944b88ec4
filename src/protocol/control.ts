// What the command line asks of the daemon, on the hooks' socket: one request and one answer in JSON.
import { PROTOCOL_VERSION, Tag, type Stats } from './messages.js';
import { ProtocolError, Reader, Writer } from './wire.js';

const REQUEST_TAGS = { join: 64, status: 65, place: 67, suspend: 68, resume: 69 };
const ANSWER_TAG = 66;

export type Request = keyof typeof REQUEST_TAGS;

export interface Answers {
  /** Tells the daemon that the asking process is about to become a job. */
  join: Welcome;
  status: Status;
  /** Has it choose among GPUs, whose UUIDs are joined by commas, for that job. */
  place: { uuid?: string };
  /** These take a job's name, its NAMESPACE/POD, or a pid of its. They are answered before the job has obeyed. */
  suspend: Ruling;
  resume: Ruling;
}

/** Two pods may have one uid and one job's name, so the job's processes tell which is meant. */
export type Ruling = (Pick<JobStatus, 'job' | 'uid'> & { pids: number[] }) | { error: string };

export interface Welcome {
  /** `mayLend` is what the daemon's settings and the topology allow, whatever the GPU is doing now. */
  gpus: { index: number; uuid: string; mayLend: boolean }[];
  /** The variables that name the daemon's emulated machine, if it is on one. */
  emulator?: Record<string, string>;
}

export interface Status {
  socket: string;
  pid: number;
  version: string;
  driver: string;
  emulated: boolean;
  /** Clients that were cut off, since the daemon's start. */
  cutOff: number;
  gpus: GpuStatus[];
  jobs: JobStatus[];
}

export interface GpuStatus {
  index: number;
  uuid: string;
  name: string;
  totalBytes: number;
  freeBytes: number;
  /** What borrowers may hold there, and what they do hold. */
  leasedBytes: number;
  lentBytes: number;
  /** Why it lends nothing now. */
  notLending?: string;
  /** Whether it has stopped answering. */
  lost: boolean;
  /** The reasons for which it is drained. */
  drains: string[];
  /** The pids of the processes that have memory, or a context, borrowed there. */
  borrowers: number[];
  /** Those of the processes there that have no connection to the daemon. */
  strangers: number[];
  /** Counted from the daemon's start. */
  reclaims: number;
  failures: number;
  /** For how long borrowers have held more than their leases there, and by how much they do now. */
  reclaimSeconds: number;
  overdueBytes: number;
}

export interface Pod {
  namespace: string;
  pod: string;
}

export interface JobStatus extends Partial<Pod> {
  job: string;
  command: string;
  uid: number;
  /** That of its slowest context. */
  verdict: Verdict;
  /** One for each process and GPU. */
  contexts: ContextStatus[];
}

export type Cause = 'none' | 'link' | 'no-peers' | 'no-plan' | 'in-place' | 'remaking' | 'overhead' | 'neighbour';

/** What huvm has cost over the last 10 s or so of work. */
export interface Verdict {
  /** The estimated share of native speed, from 0 to 1. */
  speed: number;
  /** The main one. It is `none` from 95% up. */
  cause: Cause;
  /** The cause in words, and what to change. */
  reason?: string;
  remedy?: string;
}

export interface ContextStatus extends Omit<Stats, 'type' | 'frames' | 'donorBytes' | 'failedDonors'> {
  pid: number;
  gpu: string;
  policy: string;
  weight: number;
  /** Whether it has been quiet for so long that others may have its share of the card. */
  idle: boolean;
  /** Whether a signal has stopped it, or its cgroup is frozen. */
  stopped: boolean;
  verdict: Verdict;
  /** The share of the verdict's time that it lost to waiting and to memory used in place, or 0 while it does no work. */
  stallShare: number;
  /** Whether it has settled below half of native speed, mostly by waiting at faults. */
  thrashing: boolean;
  /** Why it has no lease, if it has overflowed and has none. */
  noPeers?: string;
  donors: { gpu: string; loopback: boolean; leaseBytes: number; heldBytes: number; failed: boolean }[];
}

export const encodeRequest = (request: Request, about = ''): Buffer =>
  new Writer().number(REQUEST_TAGS[request]).text(about).finish();

/** Undefined for a hook's message. */
export function decodeRequest(body: Uint8Array): { request: Request; about: string } | undefined {
  const reader = new Reader(body);
  const tag = reader.number();
  const request = (Object.keys(REQUEST_TAGS) as Request[]).find((name) => REQUEST_TAGS[name] === tag);
  return request && { request, about: reader.text() };
}

export const encodeAnswer = (answer: Answers[Request]): Buffer =>
  new Writer().number(ANSWER_TAG, PROTOCOL_VERSION).text(JSON.stringify(answer)).finish();

export function decodeAnswer<R extends Request>(body: Uint8Array): Answers[R] {
  const reader = new Reader(body);
  const tag = reader.number();
  if (tag === Number(Tag.refusal)) throw new ProtocolError(reader.text());
  if (tag !== ANSWER_TAG) throw new ProtocolError('it is not a huvm daemon');
  const version = reader.number();
  if (version !== PROTOCOL_VERSION) {
    throw new ProtocolError(`it speaks protocol ${version}, and this command ${PROTOCOL_VERSION}`);
  }
  return JSON.parse(reader.text()) as Answers[R];
}
