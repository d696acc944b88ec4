import { expect, test } from 'vitest';
import { Planner } from '../../src/daemon/planner.js';
import { replayPaged, smallTrace } from '../support/replays.js';

test('plans arrive before `synced`, so that a run on the emulated clock repeats exactly', async () => {
  const trace = smallTrace();
  const [first, second] = await Promise.all([1, 2].map(() => replayPaged(trace, { donors: 1, warmup: 30 })));
  expect(first).toMatchObject({ verified: true, faults: 0 });
  expect(second).toEqual(first);
});

test('records that make no sense end the planning for their own job alone', async () => {
  const failures: string[] = [];
  const planners = ['bad', 'good'].map(
    (name) => new Planner(expect.unreachable, (why) => failures.push(`${name} ${why}`)),
  );
  // More than the queue holds, so that the sender is waiting when the failure comes.
  for (let count = 0; count < 2000; count++) {
    await planners[0].submit({ records: Uint8Array.of(99) });
    await planners[1].submit({ records: Uint8Array.of(0) });
  }
  await Promise.all(planners.map((planner) => planner.drain()));
  expect(failures).toEqual([expect.stringMatching(/^bad .*unknown record 99/)]);
});
