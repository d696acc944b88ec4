import { closeSync, openSync, readSync } from 'node:fs';
import { gunzipSync } from 'node:zlib';
import { messageOf, UserError } from '../errors.js';
import { formatSize, GiB, MiB } from '../sizes.js';
import { type Trace, TRACE_VERSION, type TraceEvent, type TraceLaunch } from './trace.js';

export const MAX_TRACE_BYTES = 256 * MiB;
const MAX_LINE_LENGTH = 4 * MiB;
const MAX_ALLOCATION_BYTES = 1024 * GiB;
const MAX_STREAMS = 4096;
const MAX_MICROSECONDS = 3600e6;

const FORMS = new Map([
  ['alloc', 'alloc STREAM ID BYTES'],
  ['free', 'free STREAM ID'],
  ['launch', 'launch STREAM IDS NAME MICROSECONDS'],
  ['mark', 'mark step|repeat'],
]);
const SINCE_VERSION_2 = ' WRITES once|again';

const quote = (text: string): string => JSON.stringify(text.length > 40 ? `${text.slice(0, 40)}...` : text);

function integer(text: string, what: string, most = Number.MAX_SAFE_INTEGER): number {
  if (!/^\d+$/.test(text)) throw new UserError(`${what} ${quote(text)} is not a whole number`);
  if (Number(text) > most) throw new UserError(`${what} ${quote(text)} is over the limit of ${most}`);
  return Number(text);
}

function duration(text: string): number {
  if (!/^(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?$/i.test(text)) throw new UserError(`${quote(text)} is not a duration`);
  if (Number(text) > MAX_MICROSECONDS) throw new UserError(`the duration ${quote(text)} is over the limit of an hour`);
  return Number(text);
}

const ids = (text: string): number[] =>
  text === '-' ? [] : [...new Set(text.split(',').map((id) => integer(id, 'the id')))];

function parseVersion(fields: string[]): number {
  if (fields.length !== 2) throw new UserError('expected "version NUMBER"');
  const version = integer(fields[1], 'the version');
  if (version >= 1 && version <= TRACE_VERSION) return version;
  throw new UserError(`this huvm reads versions 1 to ${TRACE_VERSION} of the format, not ${version}`);
}

function parseLaunch(stream: number, [names, kernel, microseconds, ...effects]: string[]): TraceLaunch {
  const launch: TraceLaunch = {
    type: 'launch',
    stream,
    names: ids(names),
    kernel,
    microseconds: duration(microseconds),
  };
  if (effects.length === 0) return launch;
  const [writes, runs] = [ids(effects[0]), effects[1].toLowerCase()];
  const named = new Set(launch.names);
  const stranger = writes.find((id) => !named.has(id));
  if (stranger !== undefined) throw new UserError(`the launch writes allocation ${stranger}, which it does not name`);
  if (runs !== 'once' && runs !== 'again') throw new UserError(`${quote(effects[1])} is neither "once" nor "again"`);
  return { ...launch, ...(writes.length < named.size && { writes }), ...(runs === 'again' && { repeatable: true }) };
}

function parseFields(fields: string[], version: number): TraceEvent | { type: 'repeat' } {
  const type = fields[0].toLowerCase();
  if (type === 'version') throw new UserError('the version must come before all events');
  const form = FORMS.get(type)?.concat(type === 'launch' && version >= 2 ? SINCE_VERSION_2 : '');
  if (!form) throw new UserError(`${quote(fields[0])} is not an event (alloc, free, launch or mark)`);
  if (fields.length !== form.split(' ').length) throw new UserError(`expected "${form}"`);
  if (type === 'mark') {
    const mark = fields[1].toLowerCase();
    if (mark !== 'step' && mark !== 'repeat') throw new UserError(`expected "${form}"`);
    return { type: mark };
  }
  const stream = integer(fields[1], 'the stream');
  if (type === 'launch') return parseLaunch(stream, fields.slice(2));
  const id = integer(fields[2], 'the id');
  if (type === 'free') return { type, stream, id };
  return { type: 'alloc', stream, id, bytes: integer(fields[3], 'the size', MAX_ALLOCATION_BYTES) };
}

/** Collects events, and refuses those that could not be replayed. */
class Collector {
  readonly trace: Trace = { setup: [], repeat: [] };
  /** The line of each live allocation. */
  readonly live = new Map<number, number>();
  repeatLine = Infinity;
  private readonly streams = new Set<number>();

  add(event: ReturnType<typeof parseFields>, line: number): void {
    const repeating = line > this.repeatLine;
    switch (event.type) {
      case 'repeat':
        if (repeating) throw new UserError(`"mark repeat" was given on line ${this.repeatLine} already`);
        this.repeatLine = line;
        return;
      case 'alloc':
        if (this.live.has(event.id)) throw new UserError(`allocation ${event.id} is live already`);
        this.live.set(event.id, line);
        break;
      case 'free':
        if (this.lineOf(event.id) < this.repeatLine && repeating) {
          throw new UserError(`the repeat section frees allocation ${event.id}, which it did not make`);
        }
        this.live.delete(event.id);
        break;
      case 'launch':
        for (const id of event.names) this.lineOf(id);
        break;
      case 'step':
    }
    if (event.type !== 'step' && this.streams.add(event.stream).size > MAX_STREAMS) {
      throw new UserError(`the trace is over the limit of ${MAX_STREAMS} streams`);
    }
    (repeating ? this.trace.repeat : this.trace.setup).push(event);
  }

  private lineOf(id: number): number {
    const line = this.live.get(id);
    if (line === undefined) throw new UserError(`allocation ${id} is not live`);
    return line;
  }
}

/** `file` is for messages only. */
export function parseTrace(text: string, file: string): Trace {
  const collector = new Collector();
  let line = 0;
  let version: number | undefined;
  for (const [raw] of text.matchAll(/[^\r\n]*(?:\r\n?|\n|$)/g)) {
    line++;
    const content = raw.trim();
    if (content === '' || content.startsWith('#')) continue;
    try {
      if (content.length > MAX_LINE_LENGTH)
        throw new UserError(`the line is over the limit of ${formatSize(MAX_LINE_LENGTH)}`);
      const fields = content.split(/\s+/);
      if (version === undefined && fields[0].toLowerCase() === 'version') version = parseVersion(fields);
      else collector.add(parseFields(fields, (version ??= 1)), line);
    } catch (error) {
      throw new UserError(`${file}:${line}: ${messageOf(error)}`, { cause: error });
    }
  }
  const { trace, live, repeatLine } = collector;
  for (const [id, madeOn] of live) {
    if (madeOn > repeatLine) throw new UserError(`${file}:${madeOn}: the repeat section never frees allocation ${id}`);
  }
  const repeats = repeatLine < Infinity;
  if (!(repeats ? trace.repeat : trace.setup).some((event) => event.type === 'launch')) {
    throw new UserError(
      `${repeats ? `${file}:${repeatLine}: the repeat section` : `${file}: the trace`} has no launch`,
    );
  }
  return trace;
}

/** Reads in pieces, since a pipe does not tell its size. */
function readBounded(file: string): Buffer {
  const descriptor = openSync(file, 'r');
  try {
    const piece = Buffer.alloc(MiB);
    const pieces: Buffer[] = [];
    for (let total = 0; total <= MAX_TRACE_BYTES;) {
      const bytes = readSync(descriptor, piece);
      if (bytes === 0) return Buffer.concat(pieces);
      pieces.push(Buffer.from(piece.subarray(0, bytes)));
      total += bytes;
    }
    throw new RangeError();
  } finally {
    closeSync(descriptor);
  }
}

function readText(file: string): string {
  try {
    let bytes = readBounded(file);
    if (bytes[0] === 0x1f && bytes[1] === 0x8b) bytes = gunzipSync(bytes, { maxOutputLength: MAX_TRACE_BYTES });
    return new TextDecoder(bytes[0] === 0xff ? 'utf-16le' : bytes[0] === 0xfe ? 'utf-16be' : 'utf-8').decode(bytes);
  } catch (error) {
    const cause = error instanceof RangeError ? `it is over the limit of ${formatSize(MAX_TRACE_BYTES)}` : error;
    throw new UserError(`${file}: cannot read the trace: ${messageOf(cause)}`, { cause: error });
  }
}

export const readTrace = (file: string): Trace => parseTrace(readText(file), file);
