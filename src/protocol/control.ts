// What the command line asks of the daemon, on the hooks' socket: one request and one answer in JSON.
import { PROTOCOL_VERSION, type Stats } from './messages.js';
import { ProtocolError, Reader, Writer } from './wire.js';

/** `join` tells the daemon that the asking process is about to become a job. */
const REQUEST_TAGS = { join: 64, status: 65 };
const ANSWER_TAG = 66;

export type Request = keyof typeof REQUEST_TAGS;

export interface Answers {
  join: Welcome;
  status: Status;
}

export interface Welcome {
  /** `mayLend` is what the daemon's settings and the topology allow, whatever the GPU is doing now. */
  gpus: { index: number; uuid: string; mayLend: boolean }[];
  /** The variables that name the daemon's emulated machine, if it is on one. */
  emulator?: Record<string, string>;
}

export interface Status {
  socket: string;
  pid: number;
  driver: string;
  emulated: boolean;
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
  /** Counted from the daemon's start. */
  reclaims: number;
  failures: number;
}

export interface JobStatus {
  job: string;
  command: string;
  uid: number;
  /** One for each process and GPU. */
  contexts: ContextStatus[];
}

export interface ContextStatus extends Omit<Stats, 'type' | 'frames' | 'donorBytes' | 'failedDonors'> {
  pid: number;
  gpu: string;
  policy: string;
  donors: { gpu: string; loopback: boolean; leaseBytes: number; heldBytes: number; failed: boolean }[];
}

export const encodeRequest = (request: Request): Buffer => new Writer().number(REQUEST_TAGS[request]).finish();

/** Undefined for a hook's message. */
export function decodeRequest(body: Uint8Array): Request | undefined {
  const tag = new Reader(body).number();
  return (['join', 'status'] as const).find((request) => REQUEST_TAGS[request] === tag);
}

export const encodeAnswer = (answer: Answers[Request]): Buffer =>
  new Writer().number(ANSWER_TAG, PROTOCOL_VERSION).text(JSON.stringify(answer)).finish();

export function decodeAnswer<R extends Request>(body: Uint8Array): Answers[R] {
  const reader = new Reader(body);
  if (reader.number() !== ANSWER_TAG) throw new ProtocolError('it is not a huvm daemon');
  const version = reader.number();
  if (version !== PROTOCOL_VERSION) {
    throw new ProtocolError(`it speaks protocol ${version}, and this command ${PROTOCOL_VERSION}`);
  }
  return JSON.parse(reader.text()) as Answers[R];
}
