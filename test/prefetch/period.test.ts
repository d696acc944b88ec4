import { expect, test } from 'vitest';
import { findPeriod, findStepStarts } from '../../src/prefetch/period.js';
import { MiB } from '../../src/sizes.js';
import { Job } from '../support/steps.js';

const LAYERS = 12;
const STEP_EVENTS = 4 * LAYERS + 3;
const lengthOf = ({ bounds }) => bounds.at(-1) - bounds.at(-2);

function trained(sizes) {
  const job = new Job();
  const weights = job.weights(LAYERS);
  for (const size of sizes) job.free(job.train(weights, size * MiB));
  return job;
}

test('a step is found once it has run twice, and the layers within it never pass for one', () => {
  const { events } = trained([8, 8, 8]);
  for (let end = 1; end <= events.length; end++) {
    const period = findPeriod(events.slice(0, end));
    if (end < LAYERS + 2 * STEP_EVENTS - 1) expect(period, `after ${end} events`).toBeUndefined();
    if (end >= LAYERS + 2 * STEP_EVENTS) expect([period.exact, lengthOf(period)]).toEqual([true, STEP_EVENTS]);
  }
});

test('sizes that never repeat give a loose period of one step', () => {
  const period = findPeriod(trained([8, 5, 7, 3, 9, 4, 6, 6, 6].concat([10, 11, 12, 13, 5, 5])).events);
  expect([period.exact, lengthOf(period)]).toEqual([false, STEP_EVENTS]);
});

test('sizes that take turns give an exact period of one round', () => {
  const period = findPeriod(trained([8, 5, 7, 8, 5, 7, 8]).events);
  expect([period.exact, lengthOf(period)]).toEqual([true, 3 * STEP_EVENTS]);
});

test('one kernel that takes turns among buffers repeats with the buffers', () => {
  const job = new Job();
  const buffers = job.weights(7);
  for (let round = 0; round < 6; round++) for (const id of buffers) [0, 1].forEach(() => job.launch(1, id));
  expect(lengthOf(findPeriod(job.events))).toBe(14);
});

test('a job that only piles up blocks has no period', () => {
  const job = new Job();
  for (let round = 0; round < 50; round++) job.launch(1, job.alloc(4 * MiB));
  expect(findPeriod(job.events)).toBeUndefined();
});

test('the steps of a finished job start where least is live, whatever it does at its end', () => {
  const job = trained([8, 8, 8, 8, 8, 8]);
  job.launch(9, job.alloc(MiB));
  job.free(1, 2, 3);
  const starts = findStepStarts(job.events);
  expect(starts.length).toBeGreaterThanOrEqual(5);
  for (const start of starts) expect((start - LAYERS) % STEP_EVENTS).toBe(0);
});
