import { accessSync, constants, existsSync, statSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { messageOf, UserError } from '../errors.js';

/** Refuses a file that could not be written, before a long run rather than after it. Returns its absolute path. */
export function checkWritable(file: string): string {
  const path = resolve(file);
  try {
    const exists = existsSync(path);
    if (exists && statSync(path).isDirectory()) throw new Error('it is a folder');
    accessSync(exists ? path : `${dirname(path)}/`, constants.W_OK);
    return path;
  } catch (error) {
    throw new UserError(`cannot write ${file}: ${messageOf(error)}`, { cause: error });
  }
}
