// The messages between a hook and the daemon. A hook opens one connection for each CUDA context that allocates.
// The tags are those of `Message` in native/uvm_hooks/link/wire.h.
import { ProtocolError, Reader, Writer } from './wire.js';

export const PROTOCOL_VERSION = 1;

export enum Tag {
  hello = 1,
  records,
  stats,
  sync,
  leases,
  plan,
  timing,
  synced,
}

/** The first message. `version` is its first number in every version of the protocol. */
export interface Hello {
  type: 'hello';
  version: number;
  /** Shared by all processes of one `huvm run`. */
  job: string;
  command: string;
  /** The UUID of the job's card, as NVML writes it. */
  gpu: string;
  /** `HUVM_POLICY`; empty means `full`. */
  policy: string;
  frameBytes: number;
  hostLimitBytes: number;
  /** The GPUs that the hook can reach and may borrow from. A loopback donor is `loopbackBytes` of the card itself. */
  donors: { gpu: string; loopbackBytes: number }[];
}

/** Sent after each batch of records, and at least twice a second. Counters run from the context's start. */
export interface Stats {
  type: 'stats';
  budgetBytes: number;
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
  mappingCalls: number;
  bytes: { toPeer: number; fromPeer: number; toHost: number; fromHost: number };
  /** The plan in force, or 0. */
  planId: number;
}

export type HookMessage =
  | Hello
  | Stats
  /** Left encoded (see records.ts), so that the daemon can hand them to its planner's thread untouched. */
  | { type: 'records'; bytes: Uint8Array }
  /** Asks for `synced` once all that came before has been acted on, and every answer to it sent. */
  | { type: 'sync' };

export function decodeHookMessage(body: Uint8Array): HookMessage {
  const reader = new Reader(body);
  const next = (): number => reader.number();
  const tag: Tag = next();
  switch (tag) {
    case Tag.hello: {
      const version = next();
      if (version !== PROTOCOL_VERSION) {
        throw new ProtocolError(`the hook speaks protocol ${version}, and this daemon ${PROTOCOL_VERSION}`);
      }
      const [job, command, gpu, policy] = [reader.text(), reader.text(), reader.text(), reader.text()];
      const [frameBytes, hostLimitBytes] = [next(), next()];
      const donors = reader.list(() => ({ gpu: reader.text(), loopbackBytes: next() }));
      return { type: 'hello', version, job, command, gpu, policy, frameBytes, hostLimitBytes, donors };
    }
    case Tag.stats:
      return {
        type: 'stats',
        budgetBytes: next(),
        frames: next(),
        liveBytes: next(),
        peakBytes: next(),
        cardBytes: next(),
        hostBytes: next(),
        donorBytes: reader.list(next),
        failedDonors: reader.list(next),
        launches: next(),
        faults: next(),
        mappingCalls: next(),
        bytes: { toPeer: next(), fromPeer: next(), toHost: next(), fromHost: next() },
        planId: next(),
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
 * What the hook may hold on each donor of its `hello`, in that order, for the next `validMs`. This is also the answer
 * to `hello`, which a starting job waits for briefly so that its first evictions can go to peers. `lentBytes` is
 * what borrowers hold of the job's own card, which its default budget counts as free.
 */
export const encodeLeases = (bytes: readonly number[], validMs: number, lentBytes: number): Buffer => {
  const writer = new Writer().number(Tag.leases, validMs, lentBytes);
  return writer.list(bytes, (lease) => writer.number(lease)).finish();
};

/** Turns the timing of launches and copies on or off. It costs a few percent, and starts out on. */
export const encodeTiming = (on: boolean): Buffer => new Writer().number(Tag.timing, Number(on)).finish();

export const encodeSynced = (): Buffer => new Writer().number(Tag.synced).finish();
