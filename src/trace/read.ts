import { messageOf, UserError } from '../errors.js';
import { formatSize, GiB, MiB } from '../sizes.js';
import { type Text, withText } from './text.js';
import { type Trace, TRACE_VERSION, type TraceEvent, type TraceLaunch } from './trace.js';

export { MAX_TRACE_BYTES } from './text.js';

/** Events take ten times the memory of their text, so a longer one is checked before any is kept. */
const LONG_TEXT_LENGTH = 16 * MiB;
const MAX_KNOWN_LINES = 4096;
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

/** Refuses events that could not be replayed, and adds the others to `trace`, if there is one. */
class Collector {
  /** The line of each live allocation. */
  readonly live = new Map<number, number>();
  repeatLine = Infinity;
  /** Whether the last section so far has a launch. */
  hasLaunch = false;
  private readonly streams = new Set<number>();

  constructor(private readonly trace?: Trace) {}

  add(event: ReturnType<typeof parseFields>, line: number): void {
    const repeating = line > this.repeatLine;
    switch (event.type) {
      case 'repeat':
        if (repeating) throw new UserError(`"mark repeat" was given on line ${this.repeatLine} already`);
        this.repeatLine = line;
        this.hasLaunch = false;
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
        this.hasLaunch = true;
        break;
      case 'step':
    }
    if (event.type !== 'step' && this.streams.add(event.stream).size > MAX_STREAMS) {
      throw new UserError(`the trace is over the limit of ${MAX_STREAMS} streams`);
    }
    (repeating ? this.trace?.repeat : this.trace?.setup)?.push(event);
  }

  private lineOf(id: number): number {
    const line = this.live.get(id);
    if (line === undefined) throw new UserError(`allocation ${id} is not live`);
    return line;
  }
}

function forEachLine(text: Text, take: (raw: string) => void): void {
  let rest = '';
  let endedInReturn = false;
  for (const piece of text()) {
    if (piece === '') continue;
    const lines: string[] = piece.slice(Number(endedInReturn && piece[0] === '\n')).split(/\r\n?|\n/);
    endedInReturn = piece.endsWith('\r');
    // Past the limit, only a line's start matters: it is a comment, or it is refused.
    lines[0] = rest.length > MAX_LINE_LENGTH ? rest : rest + lines[0];
    rest = lines.pop() ?? '';
    lines.forEach(take);
  }
  take(rest);
}

/** Goes through all of the events, and keeps them only if there is a `trace` for them. */
function collect(text: Text, file: string, trace?: Trace): void {
  const collector = new Collector(trace);
  // A small gzip is long only by repeating its lines, so the check parses each of those once.
  const known = new Map<string, ReturnType<typeof parseFields>>();
  let line = 0;
  let version: number | undefined;
  function read(raw: string): void {
    const repeated = known.get(raw);
    if (repeated) return collector.add(repeated, line);
    const content = raw.trim();
    if (content.startsWith('#')) return;
    if (raw.length > MAX_LINE_LENGTH)
      throw new UserError(`the line is over the limit of ${formatSize(MAX_LINE_LENGTH)}`);
    if (content === '') return;
    const fields = content.split(/\s+/);
    if (version === undefined && fields[0].toLowerCase() === 'version') return void (version = parseVersion(fields));
    const event = parseFields(fields, (version ??= 1));
    if (known.size === MAX_KNOWN_LINES) known.clear();
    if (!trace) known.set(raw, event);
    collector.add(event, line);
  }
  forEachLine(text, (raw) => {
    try {
      line++;
      read(raw);
    } catch (error) {
      throw new UserError(`${file}:${line}: ${messageOf(error)}`, { cause: error });
    }
  });

  const { live, repeatLine, hasLaunch } = collector;
  for (const [id, madeOn] of live) {
    if (madeOn > repeatLine) throw new UserError(`${file}:${madeOn}: the repeat section never frees allocation ${id}`);
  }
  if (hasLaunch) return;
  const section = repeatLine < Infinity ? `${file}:${repeatLine}: the repeat section` : `${file}: the trace`;
  throw new UserError(`${section} has no launch`);
}

function parse(text: Text, file: string): Trace {
  let length = 0;
  for (const piece of text()) length += piece.length;
  if (length > LONG_TEXT_LENGTH) collect(text, file);
  const trace: Trace = { setup: [], repeat: [] };
  collect(text, file, trace);
  return trace;
}

/** `file` is for messages only. */
export const parseTrace = (text: string, file: string): Trace => parse(() => [text], file);

export const readTrace = (file: string): Trace => withText(file, (text) => parse(text, file));
