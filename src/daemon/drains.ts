// Which GPUs are drained. Each drain is an empty file in a folder beside the socket, so it outlasts the daemon, and can
// be made while there is none. `huvm drain` and `huvm undrain` write there, and the daemon only reads.
import { chmodSync, lstatSync, mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf, UserError } from '../errors.js';
import { isMaster } from './trust.js';

export interface Drain {
  uuid: string;
  /** A GPU can be drained for several reasons, each of which is withdrawn by itself. */
  reason: string;
}

const folderOf = (socket: string): string => `${socket}.drains`;
const fileOf = (socket: string, { uuid, reason }: Drain): string => join(folderOf(socket), `${uuid} ${reason}`);

/** Beside a socket in /tmp anybody could make the folder, so another user's does not count. */
export function readDrains(socket: string): Drain[] {
  try {
    if (!isMaster(lstatSync(folderOf(socket)).uid)) return [];
    return readdirSync(folderOf(socket))
      .map((name) => name.split(' '))
      .map(([uuid, reason]) => ({ uuid, reason }));
  } catch {
    return [];
  }
}

function change(what: string, action: () => void): void {
  try {
    action();
  } catch (error) {
    throw new UserError(`cannot ${what}: ${messageOf(error)} (that is for root, or the daemon's user)`);
  }
}

export function addDrain(socket: string, drain: Drain): void {
  change('drain', () => {
    // The daemon must be able to read it, whatever this user's umask.
    if (mkdirSync(folderOf(socket), { recursive: true })) chmodSync(folderOf(socket), 0o755);
    if (!lstatSync(fileOf(socket, drain), { throwIfNoEntry: false })) {
      writeFileSync(fileOf(socket, drain), '', { flag: 'wx' });
    }
  });
}

export function removeDrain(socket: string, drain: Drain): void {
  change('undrain', () => rmSync(fileOf(socket, drain), { force: true }));
}
