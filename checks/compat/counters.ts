// A hook tells a recorder its last counters before it exits. Asking the daemon would miss those of a short job.
import { once } from 'node:events';
import { createServer, type Socket } from 'node:net';
import { messageOf } from '../../src/errors.js';
import { decodeHookMessage } from '../../src/protocol/messages.js';
import { readBodies } from '../../src/protocol/wire.js';

/** The most that any context of the job reported. */
export interface Counters {
  peakBytes: number;
  evictedBytes: number;
  hostBytes: number;
  faults: number;
  remadeBytes: number;
}

/** Listens at `path` while `use` runs, and keeps the counters up to date. */
export async function withCounters<T>(path: string, use: (counters: Counters) => Promise<T>): Promise<T> {
  const most: Counters = { peakBytes: 0, evictedBytes: 0, hostBytes: 0, faults: 0, remadeBytes: 0 };
  async function hear(socket: Socket): Promise<void> {
    for await (const body of readBodies(socket)) {
      const message = decodeHookMessage(body);
      if (message.type !== 'stats') continue;
      const now: Counters = { ...message, evictedBytes: message.bytes.toHost };
      for (const key of Object.keys(most) as (keyof Counters)[]) most[key] = Math.max(most[key], now[key]);
    }
  }
  // An error here is the job's death, which its exit status shows.
  const server = createServer({ allowHalfOpen: true }, (socket) => void hear(socket).catch(messageOf));
  await once(server.listen(path), 'listening');
  return use(most).finally(() => server.close());
}
