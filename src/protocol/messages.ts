// The messages between a hook and the daemon. A hook opens one connection for each CUDA context that allocates.
// The tags are those of `Message` in native/uvm_hooks/protocol/wire.h.
import { ProtocolError, Reader, Writer } from './wire.js';

export const PROTOCOL_VERSION = 6;

export enum Tag {
  hello = 1,
  records,
  stats,
  sync,
  leases,
  plan,
  timing,
  synced,
  limits,
  verdict,
  /** The same in every version of the protocol, so that a hook of another version can say why it is alone. */
  refusal = 63,
}

/** The first message. `version` is its first number in every version of the protocol. */
export interface Hello {
  type: 'hello';
  version: number;
  /** `HUVM_JOB`, which all processes of one `huvm run` share. Empty if it is not set. */
  job: string;
  command: string;
  /** The UUID of the job's card, as NVML writes it. */
  gpu: string;
  /** `HUVM_POLICY`; empty means `full`. */
  policy: string;
  /** `HUVM_WEIGHT`, to a thousandth. */
  weight: number;
  frameBytes: number;
  /** `HUVM_GPU_MEMORY`, or 0. No budget from the daemon takes the hook past it. */
  gpuMemoryBytes: number;
  /** `HUVM_HOST_MEMORY` if `ownHostLimit`, else the hook's default. The daemon can only lower it. */
  hostLimitBytes: number;
  ownHostLimit: boolean;
  /** The GPUs that the hook can reach and may borrow from. A loopback donor is `loopbackBytes` of the card itself. */
  donors: { gpu: string; loopbackBytes: number }[];
  /** Whether `HUVM_MODE` is `in-place`, or `check`. */
  inPlace: boolean;
  check: boolean;
}

/** `refused` answers a request to suspend for which the host has no room, until the request is withdrawn. */
export const STATES = ['running', 'suspending', 'suspended', 'refused'] as const;

/** Bytes between the card and a donor over NVLink, and between that donor and the host over the donor's own link. */
export interface DonorTraffic {
  toDonor: number;
  fromDonor: number;
  toHost: number;
  fromHost: number;
}

/**
 * Sent after `hello`, after each batch of records, when what it holds has changed, and at least twice a second.
 * Counters run from the context's start.
 */
export interface Stats {
  type: 'stats';
  state: (typeof STATES)[number];
  /** Whether it has made calls, or had work on the GPU, since its last stats. */
  busy: boolean;
  /** The limits in force. They stay above the daemon's while the job could not otherwise keep what it was granted. */
  budgetBytes: number;
  hostLimitBytes: number;
  /** How many frames blocks can have: the budget, less what small allocations have taken. */
  frames: number;
  liveBytes: number;
  peakBytes: number;
  /** Physical memory held: frames, pinned host memory, and memory on each donor (without the context there). */
  cardBytes: number;
  hostBytes: number;
  donorBytes: number[];
  /** Indexes of the donors that the hook has dropped, because a call or the round trip of a pattern failed there. */
  failedDonors: number[];
  launches: number;
  faults: number;
  /** Blocks that had been evicted, and were back or on their way when a launch named them. */
  prefetches: number;
  /** How long the job's streams have waited for paging. It is estimated from a sample of its calls. */
  stallNs: number;
  mappingCalls: number;
  /** `toHost` and `fromHost` include what took a donor's link. */
  bytes: { toPeer: number; fromPeer: number; toHost: number; fromHost: number };
  donorTraffic: DonorTraffic[];
  /** The plan in force, or 0. */
  planId: number;
  /** The bytes of the dropped blocks that have been made again, and the launches that were run again. */
  remadeBytes: number;
  reruns: number;
  /** The GPU's time for that, with the checksums. It is estimated from a sample. */
  remakeNs: number;
  /** The time on the GPU's clock that those samples cover. It starts when the job first overflows. */
  timedNs: number;
  /** What launches have lost by using host memory in place. It is estimated from a sample. */
  inPlaceNs: number;
  /** The hook's work on the CPU while the GPU had little or nothing queued. */
  overheadNs: number;
  /** The most that such a launch has named, and the largest block that has been used so. */
  inPlaceLaunchBytes: number;
  inPlaceBlockBytes: number;
  /** The part of `hostBytes` that the job has mapped itself. */
  fixedHostBytes: number;
  /** How many tensors PyTorch's own allocator has cut from its segments. */
  tensorsCut: number;
}

export type HookMessage =
  | Hello
  | Stats
  /** Left encoded (see records.ts), so that the daemon can hand them to its planner's thread untouched. */
  | { type: 'records'; bytes: Uint8Array }
  /** Asks for `synced` once all that came before has been acted on, and every answer to it sent. */
  | { type: 'sync' };

function stateOf(index: number): Stats['state'] {
  if (index >= STATES.length) throw new ProtocolError(`unknown state ${index}`);
  return STATES[index];
}

export function decodeHookMessage(body: Uint8Array): HookMessage {
  const reader = new Reader(body);
  const message = readHookMessage(reader);
  // So a field that only the hook knows of fails every test.
  if (!reader.done) throw new ProtocolError(`a message of the type ${message.type} has bytes left over`);
  return message;
}

function readHookMessage(reader: Reader): HookMessage {
  const next = (): number => reader.number();
  const tag: Tag = next();
  switch (tag) {
    case Tag.hello: {
      const version = next();
      if (version !== PROTOCOL_VERSION) {
        throw new ProtocolError(`the hook speaks protocol ${version}, and this daemon ${PROTOCOL_VERSION}`);
      }
      return {
        type: 'hello',
        version,
        job: reader.text(),
        command: reader.text(),
        gpu: reader.text(),
        policy: reader.text(),
        weight: next() / 1000,
        frameBytes: next(),
        gpuMemoryBytes: next(),
        hostLimitBytes: next(),
        ownHostLimit: next() !== 0,
        donors: reader.list(() => ({ gpu: reader.text(), loopbackBytes: next() })),
        inPlace: next() !== 0,
        check: next() !== 0,
      };
    }
    case Tag.stats:
      return {
        type: 'stats',
        state: stateOf(next()),
        busy: next() !== 0,
        budgetBytes: next(),
        hostLimitBytes: next(),
        frames: next(),
        liveBytes: next(),
        peakBytes: next(),
        cardBytes: next(),
        hostBytes: next(),
        donorBytes: reader.list(next),
        failedDonors: reader.list(next),
        launches: next(),
        faults: next(),
        prefetches: next(),
        stallNs: next(),
        mappingCalls: next(),
        bytes: { toPeer: next(), fromPeer: next(), toHost: next(), fromHost: next() },
        donorTraffic: reader.list(() => ({ toDonor: next(), fromDonor: next(), toHost: next(), fromHost: next() })),
        planId: next(),
        remadeBytes: next(),
        reruns: next(),
        remakeNs: next(),
        timedNs: next(),
        inPlaceNs: next(),
        overheadNs: next(),
        inPlaceLaunchBytes: next(),
        inPlaceBlockBytes: next(),
        fixedHostBytes: next(),
        tensorsCut: next(),
      };
    case Tag.records:
      return { type: 'records', bytes: reader.rest() };
    case Tag.sync:
      return { type: 'sync' };
    default:
      throw new ProtocolError(`unknown message ${tag}`);
  }
}

/**
 * What the hook may hold on each donor of its `hello`, in that order, for the next `validMs`. This is also the last
 * answer to `hello`, which a starting job waits for briefly so that its first evictions can go to peers.
 * A donor is `busy` while a job of its own pages, and its link to the host is then spared what can wait.
 */
export const encodeLeases = (bytes: readonly number[], validMs: number, busy: readonly boolean[] = []): Buffer => {
  const writer = new Writer().number(Tag.leases, validMs);
  return writer.list([...bytes.keys()], (at) => writer.number(bytes[at], Number(busy[at] ?? false))).finish();
};

export interface Limits {
  budgetBytes: number;
  /** What the budget would be if every job on the card wanted more. A job is told that its card has at least this. */
  fairBytes: number;
  hostLimitBytes: number;
  suspended: boolean;
}

/** The hook moves towards them on its own thread, whether or not the job launches anything. */
export const encodeLimits = ({ budgetBytes, fairBytes, hostLimitBytes, suspended }: Limits): Buffer =>
  new Writer().number(Tag.limits, budgetBytes, fairBytes, hostLimitBytes, Number(suspended)).finish();

/** The hook keeps it for its summary line. One that `isUrgent` it also prints at once. */
export const encodeVerdict = (text: string, isUrgent: boolean): Buffer =>
  new Writer().number(Tag.verdict).text(text).number(Number(isUrgent)).finish();

/** Why the daemon is about to hang up. The hook prints it, and goes on alone. */
export const encodeRefusal = (reason: string): Buffer => new Writer().number(Tag.refusal).text(reason).finish();

/** Turns the timing of launches and copies on or off. It costs a few percent, and starts out on. */
export const encodeTiming = (on: boolean): Buffer => new Writer().number(Tag.timing, Number(on)).finish();

export const encodeSynced = (): Buffer => new Writer().number(Tag.synced).finish();
