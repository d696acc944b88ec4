// Reads the small JSON files that users write. Comments and trailing commas are allowed, and errors give the line.
import { readFileSync, statSync } from 'node:fs';
import { findNodeAtLocation, getNodeValue, parseTree, printParseErrorCode } from 'jsonc-parser';
import type { Node, ParseError } from 'jsonc-parser';
import { z } from 'zod';
import { messageOf, UserError } from './errors.js';
import { formatSize, KiB, parseSize } from './sizes.js';
import { printable } from './text.js';

const MAX_FILE_BYTES = 16 * KiB;

export const gpuId = z.union([z.int().nonnegative(), z.string()], 'expected an index or a UUID').transform(String);

/** A number of bytes, or a size as people type it. */
export const size = z
  .union([z.int().nonnegative(), z.string()], 'expected a size such as "16g"')
  .transform((value, context) => {
    try {
      return parseSize(String(value));
    } catch (error) {
      context.addIssue(messageOf(error));
      return z.NEVER;
    }
  });

function readText(path: string, kind: string, hint: string): string {
  try {
    const stats = statSync(path);
    if (!stats.isFile()) throw new Error('it is not a file');
    if (stats.size > MAX_FILE_BYTES) throw new Error(`it is larger than ${formatSize(MAX_FILE_BYTES)}`);
    // The decoder drops a byte-order mark.
    return new TextDecoder().decode(readFileSync(path));
  } catch (error) {
    throw new UserError(`cannot read ${kind} ${path}: ${messageOf(error)}${hint && ` (${hint})`}`);
  }
}

/** The node at `path`, or for a missing field the object that lacks it. */
function nearestNode(root: Node, path: (string | number)[]): Node {
  return findNodeAtLocation(root, path) ?? nearestNode(root, path.slice(0, -1));
}

/** JSON would keep the last value, and so drop a limit in silence. */
function repeatedKey({ type, children = [] }: Node): Node | undefined {
  const keys = type === 'object' ? children.flatMap((property) => property.children?.[0] ?? []) : [];
  const repeated = keys.find((key, at) => keys.findIndex(({ value }) => value === key.value) < at);
  return repeated ?? children.map(repeatedKey).find(Boolean);
}

/** `kind` says what the file is, and `hint` is shown if it cannot be read. */
export function readJsonFile<T>(path: string, schema: z.ZodType<T>, kind: string, hint = ''): T {
  const text = readText(path, kind, hint);
  const errorAt = (offset: number, message: string): UserError =>
    new UserError(`${path}:${text.slice(0, offset).split(/\r\n?|\n/).length}: ${printable(message)}`);

  const errors: ParseError[] = [];
  let root: Node | undefined, repeated: Node | undefined, value: unknown;
  try {
    root = parseTree(text, errors, { allowTrailingComma: true });
    value = root && getNodeValue(root);
    repeated = root && repeatedKey(root);
  } catch {
    throw errorAt(0, 'not valid JSON (nested too deeply)');
  }
  const error = errors.at(0);
  if (error || !root) {
    throw errorAt(error?.offset ?? 0, `not valid JSON (${error ? printParseErrorCode(error.error) : 'empty'})`);
  }

  if (repeated) throw errorAt(repeated.offset, `${JSON.stringify(repeated.value)} is given twice`);

  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const { issues } = result.error;
  // A misspelt key also shows as a missing one, and the misspelling is the cause.
  const issue = issues.find(({ code }) => code === 'unrecognized_keys') ?? issues[0];
  const field = issue.path.filter((key) => typeof key !== 'symbol');
  const node = nearestNode(root, issue.code === 'unrecognized_keys' ? [...field, issue.keys[0]] : field);
  throw errorAt(node.offset, `${field.join('.') || kind}: ${issue.message}`);
}
