// What each client, and each user, may take of the daemon. docs/operating.md lists the limits.
import type { Logger } from 'pino';
import type { User } from '../peer/tenant.js';
import { ProtocolError } from '../protocol/wire.js';
import { formatSize, KiB, MiB } from '../sizes.js';

export const GREETING_MS = 10_000;
const MAX_FIRST_MESSAGE_BYTES = 64 * KiB;
const MAX_MESSAGES_A_SECOND = 5000;
/** A daemon that was held up finds a backlog. */
const MAX_BURST_MESSAGES = 20_000;
const MAX_CLIENTS_OF_USER = 1024;
const MAX_INCOMING_BYTES_OF_USER = 64 * MiB;
const MAX_LOG_LINES_A_TICK = 20;

/** One client's account. Each call throws once the client is over a limit. */
export interface Pass {
  /** Before a message of this length is read. */
  expect: (bytes: number) => void;
  leave: () => void;
}

export class Door {
  cutOff = 0;
  private readonly users = new Map<User, { clients: number; incomingBytes: number }>();
  private logLines = 0;

  constructor(private readonly log: Logger) {}

  enter(who: User): Pass {
    const user = this.users.get(who) ?? { clients: 0, incomingBytes: 0 };
    if (user.clients >= MAX_CLIENTS_OF_USER)
      throw new ProtocolError(`a user can have ${MAX_CLIENTS_OF_USER} connections`);
    user.clients++;
    this.users.set(who, user);
    let incomingBytes: number | undefined;
    let [allowance, allowedAt] = [MAX_BURST_MESSAGES, performance.now()];
    return {
      expect(bytes) {
        const isFirst = incomingBytes === undefined;
        user.incomingBytes += bytes - (incomingBytes ?? 0);
        incomingBytes = bytes;
        const now = performance.now();
        allowance = Math.min(MAX_BURST_MESSAGES, allowance + (MAX_MESSAGES_A_SECOND * (now - allowedAt)) / 1000);
        allowedAt = now;
        if (--allowance < 0) {
          throw new ProtocolError(`it sends more than ${MAX_MESSAGES_A_SECOND} messages a second`);
        }
        if (bytes <= MAX_FIRST_MESSAGE_BYTES) return;
        if (isFirst)
          throw new ProtocolError(
            `a first message of ${bytes} bytes is over the limit of ${formatSize(MAX_FIRST_MESSAGE_BYTES)}`,
          );
        if (user.incomingBytes > MAX_INCOMING_BYTES_OF_USER) {
          throw new ProtocolError(`a user can have ${formatSize(MAX_INCOMING_BYTES_OF_USER)} of messages on their way`);
        }
      },
      leave: () => {
        user.incomingBytes -= incomingBytes ?? 0;
        if (--user.clients === 0) this.users.delete(who);
      },
    };
  }

  noteCutOff(details: object): void {
    this.cutOff++;
    if (++this.logLines <= MAX_LOG_LINES_A_TICK) this.log.warn(details, 'cut off a client');
  }

  tick(): void {
    if (this.logLines > MAX_LOG_LINES_A_TICK)
      this.log.warn({ clients: this.logLines - MAX_LOG_LINES_A_TICK }, 'cut off more clients');
    this.logLines = 0;
  }
}
