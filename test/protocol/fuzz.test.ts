// Whatever bytes arrive, a reader gives a result or its own kind of error.
import { writeFileSync } from 'node:fs';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { UserError } from '../../src/errors.js';
import { decodeRequest } from '../../src/protocol/control.js';
import { decodeHookMessage } from '../../src/protocol/messages.js';
import { decodeRecords } from '../../src/protocol/records.js';
import { ProtocolError, readBodies, Writer } from '../../src/protocol/wire.js';
import { readTrace } from '../../src/trace/read.js';
import { scratchFile } from '../support/replays.js';

const RUNS = { seed: 1, numRuns: 2000 };

/** Counts the outcomes, so that a test can tell that it got past the first check. */
function outcomes<T>(inputs: fc.Arbitrary<T>, read: (input: T) => unknown, allowed: new () => Error) {
  const seen = new Set<string>();
  const property = fc.property(inputs, (input) => {
    try {
      read(input);
      seen.add('read');
    } catch (error) {
      expect(error).toBeInstanceOf(allowed);
      seen.add('refused');
    }
  });
  fc.assert(property, RUNS);
  return [...seen].sort();
}

// Mostly small numbers, which pass for tags, versions and lengths.
const byte = fc.oneof({ arbitrary: fc.nat(3), weight: 6 }, { arbitrary: fc.nat(9), weight: 2 }, fc.nat(255));
const bodies = fc.array(byte, { maxLength: 60, size: 'max' }).map((bytes) => Uint8Array.from(bytes));

test.each([
  ['messages', (body) => decodeRequest(body) ?? decodeHookMessage(body)],
  ['records', (body) => [...decodeRecords(body)]],
])('%s', (_, decode) => expect(outcomes(bodies, decode, ProtocolError)).toEqual(['read', 'refused']));

test('messages come out whole however the socket cuts them', async () => {
  const property = fc.asyncProperty(
    fc.array(fc.string()),
    fc.array(fc.nat(9), { minLength: 1 }),
    async (texts, cuts) => {
      const messages = texts.map((text) => new Writer().text(text).finish());
      async function* chunks() {
        const all = Buffer.concat(messages);
        for (let at = 0, turn = 0; at < all.length; turn++)
          yield all.subarray(at, (at += 1 + cuts[turn % cuts.length]));
      }
      const read = [];
      for await (const body of readBodies(chunks())) read.push(body);
      expect(read).toEqual(messages.map((message) => message.subarray(4)));
    },
  );
  await fc.assert(property, { seed: 1 });
});

test('traces', () => {
  const file = scratchFile('fuzzed.trace');
  const good = ['alloc 0 1 4096', 'launch 0 1 kernel 5', 'mark step', 'mark repeat', 'free 0 1', '# note', ''];
  const word = fc.oneof(
    fc.constantFrom(...good.flatMap((line) => line.split(' ')), '-1', '1e99', '1,,2'),
    fc.string({ unit: 'binary' }),
  );
  const line = fc.oneof(
    { arbitrary: fc.constantFrom(...good), weight: 5 },
    fc.array(word).map((words) => words.join(' ')),
  );
  const read = (lines: string[]) => (writeFileSync(file, lines.join('\n')), readTrace(file));
  expect(
    outcomes(
      fc.array(line, { maxLength: 4 }).map((lines) => [...good.slice(0, 2), ...lines]),
      read,
      UserError,
    ),
  ).toEqual(['read', 'refused']);
});
