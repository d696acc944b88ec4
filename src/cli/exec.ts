// Turns this process into the job, as the shell would have started it.
import { accessSync, constants, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { addon } from '../addon.js';
import { messageOf, UserError } from '../errors.js';

const O_CLOEXEC = 0o2000000;

/** The lines of /proc that bin/huvm noted before Node started. Without them the job gets the defaults. */
const inherited = process.env.HUVM_INHERITED ?? '';
delete process.env.HUVM_INHERITED;

/** The command cannot be run. `status` is what a shell would exit with. */
export class CannotRun extends UserError {
  constructor(
    command: string,
    cause: string,
    readonly status: 126 | 127,
  ) {
    super(`cannot run ${JSON.stringify(command)}: ${cause}`);
  }
}

function passes(check: () => unknown): boolean {
  try {
    return check() !== false;
  } catch {
    return false;
  }
}

/** Fails as the exec would, before anything has been started for the job's sake. */
export function checkCommand(command: string): void {
  const folders = (process.env.PATH ?? '/bin:/usr/bin').split(':');
  const paths = command.includes('/') ? [command] : folders.map((folder) => join(folder, command));
  const files = paths.filter((path) => passes(() => statSync(path).isFile()));
  if (files.length === 0) throw new CannotRun(command, 'command not found', 127);
  if (!files.some((file) => passes(() => accessSync(file, constants.X_OK)))) {
    throw new CannotRun(command, 'it is not executable', 126);
  }
}

function restoreDescriptors(): void {
  const noted = [...inherited.matchAll(/fdinfo\/(\d+):flags:\s*(\d+)/g)];
  if (noted.length === 0) for (const fd of [0, 1, 2]) addon().setCloseOnExec(fd, false);
  for (const [, fd, octal] of noted) {
    const flags = parseInt(octal, 8);
    if (flags & O_CLOEXEC) continue;
    addon().setCloseOnExec(Number(fd), false);
    addon().setStatusFlags(Number(fd), flags);
  }
}

/** `command` must be the end of this process's own arguments. */
export function exec(command: string[]): never {
  // Node has replaced whatever was not UTF-8 in its copy.
  const raw = readFileSync('/proc/self/cmdline', 'latin1').split('\0');
  const words = raw.slice(-command.length - 1, -1).map((word) => Buffer.from(word, 'latin1'));
  const intact = words.length === command.length && words.every((word, at) => word.toString() === command[at]);

  const signals = (name: string): bigint => BigInt(`0x${RegExp(`${name}:\\s*(\\w+)`).exec(inherited)?.[1] ?? 0}`);
  const openFiles = /Max open files\s+(\d+)/.exec(inherited)?.[1];
  restoreDescriptors();
  if (openFiles) addon().setOpenFileLimit(Number(openFiles));
  try {
    return addon().exec(
      intact ? words : command.map((word) => Buffer.from(word)),
      signals('SigIgn'),
      signals('SigBlk'),
    );
  } catch (error) {
    throw new CannotRun(command[0], messageOf(error), 126);
  }
}
