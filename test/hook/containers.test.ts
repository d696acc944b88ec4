import { expect, test } from 'vitest';
import { emulatorFolder } from '../../src/paths.js';
import { compiled } from './support.js';

const start = compiled('containers');
const run = (name: string) => start([name], { LD_LIBRARY_PATH: emulatorFolder })();

test.each(['FlatMap', 'ShortList', 'Heap', 'Extents', 'Ledger'])('%s does as its model does', async (name) => {
  expect(await run(name)).toEqual({ status: 0, stderr: '' });
});

test.each([
  ['order', /in the order of their ranks/],
  ['wait', /nobody waits with the paging mutex/],
])('the audited build catches a wrong %s', async (name, rule) => {
  expect(await run(name)).toEqual({ status: 70, stderr: expect.stringMatching(rule) });
});
