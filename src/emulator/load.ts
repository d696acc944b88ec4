import { readFileSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { findNodeAtLocation, getNodeValue, parseTree, printParseErrorCode } from 'jsonc-parser';
import type { Node, ParseError } from 'jsonc-parser';
import { messageOf, UserError } from '../errors.js';
import { packageRoot } from '../paths.js';
import { formatSize, KiB } from '../sizes.js';
import { machineSchema, type Machine } from './machine.js';

export const builtInMachines = ['h200', 'hgx-h200', 'dgx1'];

const MAX_FILE_BYTES = 16 * KiB;

function readText(path: string): string {
  try {
    const stats = statSync(path);
    if (!stats.isFile()) throw new Error('it is not a file');
    if (stats.size > MAX_FILE_BYTES) throw new Error(`it is larger than ${formatSize(MAX_FILE_BYTES)}`);
    // The decoder drops a byte-order mark.
    return new TextDecoder().decode(readFileSync(path));
  } catch (error) {
    throw new UserError(`cannot read machine ${path}: ${messageOf(error)} (built in: ${builtInMachines.join(', ')})`);
  }
}

/** The node at `path`, or for a missing field the object that lacks it. */
function nearestNode(root: Node, path: (string | number)[]): Node {
  return findNodeAtLocation(root, path) ?? nearestNode(root, path.slice(0, -1));
}

/** Reads a built-in machine by its name, or a machine file. */
export function loadMachine(nameOrFile: string): Machine {
  const builtIn = builtInMachines.includes(nameOrFile);
  const path = builtIn ? join(packageRoot, 'src/emulator/machines', `${nameOrFile}.json`) : nameOrFile;
  const text = readText(path);
  const errorAt = (offset: number, message: string): UserError =>
    new UserError(`${path}:${text.slice(0, offset).split(/\r\n?|\n/).length}: ${message.replace(/\p{Cc}/gu, ' ')}`);

  const errors: ParseError[] = [];
  let root: Node | undefined;
  try {
    root = parseTree(text, errors, { allowTrailingComma: true });
  } catch {
    throw errorAt(0, 'not valid JSON (nested too deeply)');
  }
  const [error] = errors;
  if (error || !root) {
    throw errorAt(error?.offset ?? 0, `not valid JSON (${error ? printParseErrorCode(error.error) : 'empty'})`);
  }

  const result = machineSchema.safeParse(getNodeValue(root));
  if (result.success) return { name: basename(path, '.json'), ...result.data };
  const { issues } = result.error;
  // A misspelt key also shows as a missing one, and the misspelling is the cause.
  const issue = issues.find(({ code }) => code === 'unrecognized_keys') ?? issues[0];
  const field = issue.path.filter((key) => typeof key !== 'symbol');
  const node = nearestNode(root, issue.code === 'unrecognized_keys' ? [...field, issue.keys[0]] : field);
  throw errorAt(node.offset, `${field.join('.') || 'machine'}: ${issue.message}`);
}
