import { spawn, spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { afterAll, expect, test } from 'vitest';
import { replayerCommand } from '../../src/bench/workloads.js';
import { UserError } from '../../src/errors.js';
import { MAX_TRACE_BYTES, parseTrace, readTrace } from '../../src/trace/read.js';
import { writeTrace } from '../../src/trace/write.js';

const folder = mkdtempSync(join(tmpdir(), 'huvm-test-'));
afterAll(() => rmSync(folder, { recursive: true }));

function read(content) {
  writeFileSync(join(folder, 'a.trace'), content);
  return readTrace(join(folder, 'a.trace'));
}

const TEXT =
  '# job\nalloc 0 1 64\nmark repeat\nmark step\nalloc 1 2 8\nlaunch 1 1,2,1 add 2.5\nlaunch 0 - nop 1\nfree 1 2\n';
const TRACE = {
  setup: [{ type: 'alloc', stream: 0, id: 1, bytes: 64 }],
  repeat: [
    { type: 'step' },
    { type: 'alloc', stream: 1, id: 2, bytes: 8 },
    { type: 'launch', stream: 1, names: [1, 2], kernel: 'add', microseconds: 2.5 },
    { type: 'launch', stream: 0, names: [], kernel: 'nop', microseconds: 1 },
    { type: 'free', stream: 1, id: 2 },
  ],
};

test.each([
  ['as it is', TEXT],
  ['gzipped', gzipSync(TEXT)],
  ['with CRLF and a byte-order mark', `\uFEFF${TEXT.replaceAll('\n', '\r\n')}`],
  ['with CR alone', TEXT.replaceAll('\n', '\r')],
  ['in UTF-16', Buffer.from(`\uFEFF${TEXT}`, 'utf16le')],
  ['with blank lines, tabs and trailing spaces', TEXT.replaceAll(' ', '\t').replaceAll('\n', '  \n\n')],
  ['without the last newline', TEXT.trimEnd()],
])('a trace reads the same %s', (_, content) => {
  expect(read(content)).toEqual(TRACE);
});

test.each(['b.trace', 'b.trace.gz'])('what is written to %s reads back', (name) => {
  writeTrace(join(folder, name), TRACE, 'a command\nof two lines');
  expect(readTrace(join(folder, name))).toEqual(TRACE);
});

test('version 2 says what each launch writes, and whether it can be run again', () => {
  const trace = read(
    '# job\nVersion 2\nalloc 0 1 8\nalloc 0 2 8\nlaunch 0 1,2 add 1 2 again\nlaunch 0 1,2 k 1 2,1 ONCE\n',
  );
  const launch = { type: 'launch', stream: 0, names: [1, 2], microseconds: 1 };
  expect(trace.setup.slice(2)).toEqual([
    { ...launch, kernel: 'add', writes: [2], repeatable: true },
    { ...launch, kernel: 'k' },
  ]);
  writeTrace(join(folder, 'c.trace'), trace, 'job');
  expect(readTrace(join(folder, 'c.trace'))).toEqual(trace);
});

test.each([
  ['version 3', 't:1: this huvm reads versions 1 to 2 of the format, not 3'],
  ['alloc 0 1 8\nversion 2', 't:2: the version must come before all events'],
  ['version 2\nlaunch 0 - k 1', 't:2: expected "launch STREAM IDS NAME MICROSECONDS WRITES once|again"'],
  ['version 2\nalloc 0 1 8\nlaunch 0 - k 1 1 once', 't:3: the launch writes allocation 1, which it does not name'],
  ['version 2\nlaunch 0 - k 1 - twice', 't:2: "twice" is neither "once" nor "again"'],
  ['\r\nalloc 0 1', 't:2: expected "alloc STREAM ID BYTES"'],
  ['malloc 0 1 2', 't:1: "malloc" is not an event'],
  ['alloc 0 1 -5', 't:1: the size "-5" is not a whole number'],
  ['alloc 0 1 99999999999999', 't:1: the size "99999999999999" is over the limit'],
  ['alloc 0 1 8\nalloc 0 1 8', 't:2: allocation 1 is live already'],
  ['alloc 0 1 8\nfree 0 1\nlaunch 0 1 k 1', 't:3: allocation 1 is not live'],
  ['launch 0 - k 1,5', 't:1: "1,5" is not a duration'],
  ['mark epoch', 't:1: expected "mark step|repeat"'],
  ['mark repeat\nmark repeat', 't:2: "mark repeat" was given on line 1 already'],
  ['alloc 0 1 8\nmark repeat\nfree 0 1', 't:3: the repeat section frees allocation 1, which it did not make'],
  ['mark repeat\nalloc 0 1 8\nlaunch 0 1 k 1', 't:2: the repeat section never frees allocation 1'],
  ['launch 0 - k 1\nmark repeat', 't:2: the repeat section has no launch'],
  ['', 't: the trace has no launch'],
])('%j is refused with its line', (text, message) => {
  expect(() => parseTrace(text, 't')).toThrow(message);
});

test('a file that is missing, cut short or too large is refused', () => {
  expect(() => readTrace(join(folder, 'none'))).toThrow(/none: cannot read the trace: ENOENT/);
  expect(() => read(gzipSync(TEXT).subarray(0, 30))).toThrow(/unexpected end of file/);
  const sixteenth = gzipSync(Buffer.alloc(MAX_TRACE_BYTES / 16));
  expect(() => read(Buffer.concat(Array(17).fill(sixteenth)))).toThrow(/over the limit of 256 MiB/);
  expect(() => read(`\n${'a '.repeat(3e6)}`)).toThrow('a.trace:2: the line is over the limit of 4 MiB');
});

test('a long trace whose last line is cut is refused in a heap too small for its events', () => {
  const lines = gzipSync('launch 0 - kernel 1\r\n'.repeat(100_000));
  const file = join(folder, 'long.trace.gz');
  writeFileSync(file, Buffer.concat([...Array(20).fill(lines), gzipSync('launch 0 - ker')]));
  const [node, ...replayer] = replayerCommand(file);
  expect(spawnSync(node, ['--max-old-space-size=48', ...replayer], { encoding: 'utf8' }).stderr).toBe(
    `replayer: ${file}:2000001: expected "launch STREAM IDS NAME MICROSECONDS"\n`,
  );
});

test('a gzip with a changed byte is refused, and a trace can come through a pipe', () => {
  const stored = gzipSync(TEXT, { level: 0 });
  stored[stored.indexOf('2.5')]++;
  expect(() => read(stored)).toThrow(/cannot read the trace: incorrect data check/);
  const pipe = join(folder, 'pipe');
  spawnSync('mkfifo', [pipe]);
  spawn('sh', ['-c', 'printf %s "$1" | gzip > "$0"', pipe, TEXT]);
  expect(readTrace(pipe)).toEqual(TRACE);
});

test('a damaged trace is read or refused, and never crashes the reader', () => {
  const damage = fc.tuple(fc.nat(TEXT.length), fc.nat(8), fc.string({ unit: 'binary', maxLength: 4 }));
  const property = fc.property(damage, ([at, cut, text]) => {
    try {
      expect(parseTrace(TEXT.slice(0, at) + text + TEXT.slice(at + cut), 't').setup).toBeInstanceOf(Array);
    } catch (error) {
      expect(error).toBeInstanceOf(UserError);
      expect(error.message).toMatch(/^t(:\d+)?: [^\n]+$/);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});
