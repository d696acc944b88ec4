import { expect, test } from 'vitest';
import { Planner } from '../../src/daemon/planner.js';
import { History } from '../../src/prefetch/history.js';
import { MiB } from '../../src/sizes.js';
import { replayPaged, smallTrace } from '../support/replays.js';
import { Job } from '../support/steps.js';

test('plans arrive before `synced`, so that a run on the emulated clock repeats exactly', async () => {
  const trace = smallTrace();
  const [first, second] = await Promise.all([1, 2].map(() => replayPaged(trace, { donors: 1, warmup: 30 })));
  expect(first).toMatchObject({ verified: true, faults: 0 });
  expect(second).toEqual(first);
});

test('records that make no sense end the planning for their own job alone', async () => {
  const failures: string[] = [];
  const planners = ['bad', 'good'].map(
    (name) => new Planner(expect.unreachable, (why) => failures.push(`${name} ${why}`), 0),
  );
  for (let count = 0; count < 2000; count++) {
    planners[0].observe(Uint8Array.of(99));
    planners[1].observe(Uint8Array.of(0));
  }
  await Promise.all(planners.map((planner) => planner.drain()));
  expect(failures).toEqual([expect.stringMatching(/^bad .*unknown record 99/)]);
});

test("a user's backlog is bounded, and is no other user's", () => {
  const [first, second, other] = [1, 1, 2].map((user) => new Planner(expect.unreachable, expect.unreachable, user));
  // No thread can take any of it up before this function returns.
  const batch = new Uint8Array(15 * MiB);
  for (let count = 0; count < 8; count++) first.observe(batch);
  expect(() => second.observe(batch)).toThrow('a user can have 128 MiB of records waiting for plans');
  other.observe(batch);
  first.close();
  second.observe(batch);
  for (const planner of [second, other]) planner.close();
});

test('a history forgets its oldest launches to keep to its bytes, but no live allocation', () => {
  const [job, history] = [new Job(), new History()];
  const blocks = job.weights(1000);
  history.limit(4 * MiB);
  for (let count = 0; count < 1000; count++) job.launch(count, ...blocks);
  for (const record of job.take()) history.add(record);
  const launches = () => history.events.filter((event) => event.type === 'launch');
  expect(8 * blocks.length * launches().length).toBeLessThan(4 * MiB);
  history.limit(MiB);
  expect(8 * blocks.length * launches().length).toBeLessThan(MiB);
  expect([history.events.length - launches().length, launches().at(-1)!.kernel]).toEqual([1000, 999]);
  expect(() => history.limit(MiB / 4)).toThrow('its allocations fill its history of 256 KiB');
});
