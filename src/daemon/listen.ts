// Takes a socket's path, unless a live daemon has it.
import { once } from 'node:events';
import { chmodSync, lstatSync, mkdirSync, rmSync } from 'node:fs';
import { connect, type Server } from 'node:net';
import { dirname } from 'node:path';
import { messageOf, UserError } from '../errors.js';

async function removeStaleSocket(path: string): Promise<void> {
  const found = lstatSync(path, { throwIfNoEntry: false });
  if (!found) return;
  if (!found.isSocket()) throw new Error('it is not a socket');
  const probe = connect(path);
  try {
    await once(probe, 'connect');
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ECONNREFUSED') return rmSync(path);
  } finally {
    probe.destroy();
  }
  throw new Error('another daemon does');
}

export async function listen(server: Server, path: string): Promise<void> {
  try {
    mkdirSync(dirname(path), { recursive: true });
    await removeStaleSocket(path);
    await once(server.listen({ path, backlog: 4096 }), 'listening');
    // Every user's jobs may connect. A user's own daemon is private by its folder.
    chmodSync(path, 0o666);
  } catch (error) {
    throw new UserError(`cannot listen at ${path}: ${messageOf(error)} (choose another --socket)`);
  }
}
