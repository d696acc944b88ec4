// The hook and the daemon each spell out the protocol's numbers. This holds one against the other.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { packageRoot } from '../../src/paths.js';
import { decodeHookMessage, PROTOCOL_VERSION, STATES, Tag } from '../../src/protocol/messages.js';
import { CARD, FIRST_DONOR, HOST, RecordTag } from '../../src/protocol/records.js';
import { Writer } from '../../src/protocol/wire.js';

const headers = ['protocol/wire.h', 'protocol/journal.h', 'paging/suspension.h']
  .map((file) => readFileSync(join(packageRoot, 'native/uvm_hooks', file), 'utf8'))
  .join('')
  .replaceAll(/\/\/.*/g, '');

function hookEnum(name) {
  const members = new RegExp(`enum class ${name}\\b[^{]*{([^}]*)}`).exec(headers)![1];
  let value = -1;
  return [...members.matchAll(/(\w+)(?: = (\d+))?/g)].map(([, member, set]) => [
    member,
    (value = Number(set ?? value + 1)),
  ]);
}

const hookConstant = (name) => Number(new RegExp(`\\b${name} = (\\d+);`).exec(headers)![1]);
const daemonEnum = (tags) => Object.entries(tags).filter(([, value]) => typeof value === 'number');

test('both ends give messages, records and states the same numbers', () => {
  expect(hookEnum('Message')).toEqual(daemonEnum(Tag));
  expect(hookEnum('Record')).toEqual(daemonEnum(RecordTag));
  expect(hookEnum('State')).toEqual(STATES.map((state, value) => [state, value]));
});

test('both ends have the same version, and the same numbers for places', () => {
  const constants = ['kProtocolVersion', 'kCard', 'kHost', 'kFirstDonor'].map(hookConstant);
  expect(constants).toEqual([PROTOCOL_VERSION, CARD, HOST, FIRST_DONOR]);
});

test('the daemon refuses a message with a field that it does not know of', () => {
  const body = (...numbers) =>
    new Writer()
      .number(...numbers)
      .finish()
      .subarray(4);
  expect(decodeHookMessage(body(Tag.sync))).toEqual({ type: 'sync' });
  expect(() => decodeHookMessage(body(Tag.sync, 0))).toThrow('left over');
});
