// A user's own daemons: one for the real machine, and one for each emulated machine. Each has a private folder, whose
// lock is held by whoever starts the daemon, and by the daemon while it leaves.
import { createHash } from 'node:crypto';
import { closeSync, constants, fstatSync, lstatSync, mkdirSync, openSync } from 'node:fs';
import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, dirname, join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { addon } from '../addon.js';
import { spawnBackground } from '../background.js';
import { emulatorEnvironment } from '../emulator/environment.js';
import type { Machine } from '../emulator/machine.js';
import { messageOf, UserError } from '../errors.js';
import type { Welcome } from '../protocol/control.js';
import { ask } from './client.js';
import { emulatorVariables } from './emulation.js';
import { daemonArguments, whenReady } from './process.js';

const uid = process.getuid?.();
const PREFIX = `huvm-${uid}-`;
const SOCKET = 'huvm.sock';
const RETRY_MS = 100;
const START_MS = 120_000;

/** Not XDG_RUNTIME_DIR, which goes at logout while jobs go on. A socket's path must be short. */
const parentFolder = (): string => (Buffer.byteLength(resolve(tmpdir())) <= 64 ? resolve(tmpdir()) : '/tmp');

function isPrivate(folder: string): boolean | undefined {
  const found = lstatSync(folder, { throwIfNoEntry: false });
  return found && found.isDirectory() && found.uid === uid && (found.mode & 0o077) === 0;
}

export function ownSocket(machine?: Machine): string {
  const emulated = machine ?? emulatorVariables(process.env);
  const name = emulated ? createHash('sha256').update(JSON.stringify(emulated)).digest('hex').slice(0, 12) : 'real';
  return join(parentFolder(), PREFIX + name, SOCKET);
}

/** The sockets of the user's daemons, the newest first. */
export function ownSockets(): string[] {
  const age = (folder: string): number => -(lstatSync(folder, { throwIfNoEntry: false })?.mtimeMs ?? 0);
  return readdirSync(parentFolder())
    .filter((name) => name.startsWith(PREFIX))
    .map((name) => join(parentFolder(), name))
    .filter(isPrivate)
    .sort((a, b) => age(a) - age(b))
    .map((folder) => join(folder, SOCKET));
}

/** The descriptor that holds the lock, or undefined if another process has it or has just removed the folder. */
export function tryLockFolder(folder: string): number | undefined {
  let fd: number;
  try {
    fd = openSync(folder, constants.O_RDONLY | constants.O_DIRECTORY);
  } catch {
    return undefined;
  }
  if (addon().tryLock(fd) && lstatSync(folder, { throwIfNoEntry: false })?.ino === fstatSync(fd).ino) return fd;
  closeSync(fd);
  return undefined;
}

/** Call it with the lock held. It removes no folder but one that `ownSocket` named. */
export function removeOwnFolder(socket: string): void {
  if (basename(dirname(socket)).startsWith(PREFIX)) rmSync(dirname(socket), { recursive: true, force: true });
}

function makeFolder(folder: string): void {
  try {
    if (isPrivate(folder) === undefined) mkdirSync(folder, { mode: 0o700 });
  } catch (error) {
    const made = (error as NodeJS.ErrnoException).code === 'EEXIST';
    if (!made) throw new UserError(`cannot make a folder for the daemon: ${messageOf(error)} (set TMPDIR)`);
  }
  if (isPrivate(folder) === false) throw new UserError(`${folder} is not yours alone (remove it, or set TMPDIR)`);
}

export const ownMachine = (socket: string, machine?: Machine): Record<string, string> | undefined =>
  machine && emulatorEnvironment(machine, join(dirname(socket), 'machine'));

async function start(socket: string, machine?: Machine): Promise<void> {
  const logFile = join(dirname(socket), 'daemon.log');
  const log = openSync(logFile, 'w');
  const env = { ...process.env, ...ownMachine(socket, machine), HUVM_JOB: undefined };
  try {
    const daemon = await spawnBackground([...daemonArguments({ socket }), '--own'], {
      env,
      cwd: '/',
      stdio: ['ignore', 'pipe', log],
    });
    await whenReady(daemon, () => readFileSync(logFile, 'utf8'));
  } catch (error) {
    removeOwnFolder(socket);
    throw error;
  } finally {
    closeSync(log);
  }
}

/** Joins the user's own daemon, and starts it if need be. */
export async function joinOwnDaemon(socket: string, machine?: Machine): Promise<Welcome> {
  for (const deadline = performance.now() + START_MS; performance.now() < deadline; await sleep(RETRY_MS)) {
    makeFolder(dirname(socket));
    let welcome = await ask(socket, 'join');
    const lock = welcome ? undefined : tryLockFolder(dirname(socket));
    if (lock !== undefined) {
      try {
        welcome = (await ask(socket, 'join')) ?? (await start(socket, machine).then(() => ask(socket, 'join')));
      } finally {
        closeSync(lock);
      }
    }
    if (welcome) return welcome;
  }
  throw new UserError(`the daemon at ${socket} did not start within ${START_MS / 1000} s`);
}
