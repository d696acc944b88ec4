import { connect, type Socket } from 'node:net';
import { readBodies } from '../../src/protocol/wire.js';

/** Each gives the messages for the hook. */
export interface Filter {
  fromHook(body: Buffer): Buffer[];
  fromDaemon(body: Buffer): Buffer[];
}

export function frame(body: Buffer): Buffer {
  const message = Buffer.concat([Buffer.alloc(4), body]);
  message.writeUInt32LE(body.length);
  return message;
}

/** Joins a hook's connection to the daemon at `path`, until both have hung up. */
export async function proxy(hook: Socket, path: string, filter: Filter): Promise<void> {
  const daemon = connect(path);
  async function pump(from: Socket, to: Socket, handle: (body: Buffer) => Buffer[]): Promise<void> {
    try {
      for await (const body of readBodies(from.on('error', () => {}))) {
        const messages = handle(body);
        if (messages.length > 0 && hook.writable) hook.write(Buffer.concat(messages));
      }
    } catch (error) {
      // An error with a code is the socket's own: the hook hangs up on garbage without reading the rest.
      if (!(error as NodeJS.ErrnoException).code) throw error;
    } finally {
      to.end();
    }
  }
  await Promise.all([
    pump(hook, daemon, (body) => (daemon.write(frame(body)), filter.fromHook(body))),
    pump(daemon, hook, (body) => filter.fromDaemon(body)),
  ]);
}
