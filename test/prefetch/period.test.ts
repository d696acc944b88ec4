import { expect, test } from 'vitest';
import { findPeriod } from '../../src/prefetch/period.js';
import { MiB } from '../../src/sizes.js';
import { findStepStarts } from '../../src/trace/steps.js';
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
    if (period) expect(lengthOf(period), `after ${end} events`).toBe(STEP_EVENTS);
    if (end >= LAYERS + 2.25 * STEP_EVENTS) expect(period, `after ${end} events`).toBeDefined();
  }
});

test.for([
  ['never repeat', [8, 5, 7, 3, 9, 4, 6, 6, 6, 10, 11, 12, 13, 5, 5]],
  ['take turns', [8, 5, 7, 8, 5, 7, 8]],
])('sizes that %s give a period of one step', ([, sizes]) => {
  expect(lengthOf(findPeriod(trained(sizes).events))).toBe(STEP_EVENTS);
});

test('batches whose gradients add up are one period, which ends with the optimizer', () => {
  const job = new Job();
  const [weights, state] = [job.weights(LAYERS), job.weights(LAYERS)];
  for (let step = 0; step < 5; step++) {
    for (let batch = 0; batch < 3; batch++) job.free(job.train(weights));
    weights.forEach((weight, layer) => job.launch(4, weight, state[layer]));
  }
  expect(lengthOf(findPeriod(job.events))).toBe(3 * STEP_EVENTS + LAYERS);
});

test('one kernel that takes turns among buffers repeats with the buffers', () => {
  const job = new Job();
  const buffers = job.weights(7);
  for (let round = 0; round < 6; round++) for (const id of buffers) [0, 1].forEach(() => job.launch(1, id));
  expect(lengthOf(findPeriod(job.events))).toBe(14);
});

test('launches in a random order have no period', () => {
  const job = new Job();
  const buffers = job.weights(16);
  for (let seed = 1, left = 6000; left > 0; left--)
    job.launch(1, buffers[(seed = (seed * 48271) % (2 ** 31 - 1)) % 16]);
  expect(findStepStarts(job.events)).toEqual([]);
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
