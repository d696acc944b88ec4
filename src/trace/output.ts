// Files that take a long run to make. None is refused after the run, and none leaves half of itself in place of another.
import { randomBytes } from 'node:crypto';
import { accessSync, chmodSync, constants, lstatSync, readlinkSync, realpathSync } from 'node:fs';
import { renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { messageOf, UserError } from '../errors.js';

/** A link stays a link, also one whose file is yet to be made. */
function targetOf(path: string): string {
  const isLink = lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink();
  return isLink ? targetOf(resolve(realpathSync(dirname(path)), readlinkSync(path))) : path;
}

const draftBeside = (path: string): string => join(dirname(path), `.huvm-${randomBytes(6).toString('hex')}.part`);

const cannotWrite = (file: string, error: unknown): UserError =>
  // The draft's name would only puzzle.
  new UserError(`cannot write ${file}: ${messageOf(error).replace(/, open '.*\.part'$/, '')}`, { cause: error });

/** Refuses a file that could not be written, before a long run rather than after it. Returns its absolute path. */
export function checkWritable(file: string): string {
  const path = resolve(file);
  try {
    const found = statSync(path, { throwIfNoEntry: false });
    if (found?.isDirectory() || file.endsWith('/')) throw new Error('it is a folder');
    if (found) accessSync(path, constants.W_OK);
    if (found && !found.isFile()) return path;
    // Permissions do not tell of a full disk, or of a folder such as /proc that not even root can write to.
    const draft = draftBeside(targetOf(path));
    try {
      writeFileSync(draft, '\n', { flag: 'wx' });
    } finally {
      rmSync(draft, { force: true });
    }
    return path;
  } catch (error) {
    throw cannotWrite(file, error);
  }
}

/** An earlier file is replaced only once the new one is whole. A pipe or a device is written to as it is. */
export function writeWhole(file: string, content: string | Uint8Array): void {
  const found = statSync(file, { throwIfNoEntry: false });
  if (found && !found.isFile()) return writeFileSync(file, content);
  const target = targetOf(resolve(file));
  const draft = draftBeside(target);
  try {
    writeFileSync(draft, content, { flag: 'wx', flush: true });
    if (found) chmodSync(draft, found.mode);
  } catch (error) {
    rmSync(draft, { force: true });
    throw cannotWrite(file, error);
  }
  try {
    renameSync(draft, target);
  } catch (error) {
    throw new UserError(`cannot replace ${file}, so the new one is ${draft}: ${messageOf(error)}`, { cause: error });
  }
}
