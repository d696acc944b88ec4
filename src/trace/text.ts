// A trace's text, a piece at a time: a small gzip can hold a great deal of it.
import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
import { Gunzip } from 'minizlib';
import { messageOf, UserError } from '../errors.js';
import { formatSize, KiB, MiB } from '../sizes.js';

export const MAX_TRACE_BYTES = 256 * MiB;
/** Gzip can make a thousand times as much of it. */
const PIECE_BYTES = 4 * KiB;

/** Each call goes through the text from its start. */
export type Text = () => Iterable<string>;

/** Whole pieces but for the last. From the start of a file, or else from where a pipe is. */
function* piecesOf(descriptor: number, isFile: boolean): Generator<Buffer> {
  for (let position = 0; ; position += PIECE_BYTES) {
    const piece = Buffer.allocUnsafeSlow(PIECE_BYTES);
    let filled = 0;
    while (filled < PIECE_BYTES) {
      const bytes = readSync(descriptor, piece, filled, PIECE_BYTES - filled, isFile ? position + filled : null);
      if (bytes === 0) break;
      filled += bytes;
    }
    yield piece.subarray(0, filled);
    if (filled < PIECE_BYTES) return;
  }
}

function* bounded(pieces: Iterable<Buffer>): Generator<Buffer> {
  let total = 0;
  for (const piece of pieces) {
    total += piece.length;
    if (total > MAX_TRACE_BYTES) throw new Error(`it is over the limit of ${formatSize(MAX_TRACE_BYTES)}`);
    yield piece;
  }
}

/** Node's own streams cannot be read without waiting, and the replayer never waits. */
function* gunzipped(pieces: Iterable<Buffer>): Generator<Buffer> {
  const gunzip = new Gunzip({});
  const made: Buffer[] = [];
  let failure: unknown;
  gunzip.on('data', (piece) => made.push(piece)).on('error', (error) => (failure ??= error));
  for (const piece of pieces) {
    if (!failure) gunzip.write(piece);
    yield* made.splice(0);
  }
  if (!failure) gunzip.end();
  if (failure) throw new Error(messageOf(failure).replace(/^zlib: /, ''));
  yield* made;
}

function* decoded(pieces: Iterable<Buffer>): Generator<string> {
  let decoder: InstanceType<typeof TextDecoder> | undefined;
  for (const piece of pieces) {
    decoder ??= new TextDecoder(piece[0] === 0xff ? 'utf-16le' : piece[0] === 0xfe ? 'utf-16be' : 'utf-8');
    yield decoder.decode(piece, { stream: true });
  }
  yield decoder?.decode() ?? '';
}

/** Lends `use` the text of a file, gzipped or not. A pipe can be read only once, so its bytes are kept. */
export function withText<T>(file: string, use: (text: Text) => T): T {
  let descriptor: number | undefined;
  try {
    const opened = (descriptor = openSync(file, 'r'));
    const kept = fstatSync(opened).isFile() ? undefined : [...bounded(piecesOf(opened, false))];
    const pieces = (): Iterable<Buffer> => kept ?? bounded(piecesOf(opened, true));
    const [first] = pieces();
    const isGzip = first[0] === 0x1f && first[1] === 0x8b;
    return use(() => decoded(isGzip ? bounded(gunzipped(pieces())) : pieces()));
  } catch (error) {
    if (error instanceof UserError) throw error;
    throw new UserError(`${file}: cannot read the trace: ${messageOf(error)}`, { cause: error });
  } finally {
    if (descriptor !== undefined) closeSync(descriptor);
  }
}
