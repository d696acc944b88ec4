import { expect, test } from 'vitest';
import { Advisor } from '../../src/prefetch/advisor.js';
import { foldCycle } from '../../src/prefetch/cycle.js';
import { History } from '../../src/prefetch/history.js';
import { CARD, FIRST_DONOR, HOST } from '../../src/protocol/records.js';
import { GiB, MiB } from '../../src/sizes.js';
import { FRAME_BYTES, Job } from '../support/steps.js';

const LAYERS = 70;
const alone = { frames: 120, frameBytes: FRAME_BYTES, hostLimitBytes: GiB, hostRate: 55e9, donors: [] };
const leased = (leaseBytes) => ({ ...alone, donors: [{ leaseBytes, rate: 375e9, hostRate: 0 }] });
const places = (plan) => new Set(plan.ops.flatMap((op) => op.moves ?? []).map(({ to }) => to));

/** Returns a function that runs steps, as a hook that adopts each plan would, and gives the advice that came. */
function watch({ keepsOutput = false } = {}) {
  const [job, advisor] = [new Job(), new Advisor()];
  const weights = job.weights(LAYERS);
  let held = [];
  return (steps, resources, { faults = 0, copies = false, bytes = () => 8 * MiB } = {}) =>
    Array.from({ length: steps }, (_, step) => {
      job.faults = faults;
      const output = job.train(weights, bytes(step));
      job.free(...(keepsOutput ? held : [output]));
      held = [output];
      advisor.observe(job.take());
      if (copies) advisor.observe([{ type: 'copy', from: CARD, to: HOST, bytes: MiB }]);
      const advice = advisor.advise(resources);
      if (advice.plan) advisor.observe([{ type: 'plan', id: advice.plan.id }]);
      return advice;
    });
}
const plansOf = (advice) => advice.flatMap(({ plan }) => plan ?? []);

test('a job that faults gets one plan, timing ends with it, and a smooth job is left alone', () => {
  const run = watch();
  const first = run(3, alone, { faults: 1 });
  expect(plansOf(first)).toHaveLength(1);
  expect(first.find(({ plan }) => plan).timing).toBe(false);
  expect(plansOf(run(30, alone))).toEqual([]);
});

test('the steps before a new phase have no part in its plan', () => {
  const [job, advisor] = [new Job(), new Advisor()];
  const weights = job.weights(LAYERS);
  const train = (bytes) => [1, 2, 3, 4].forEach(() => job.free(job.train(weights, bytes)));
  job.faults = 1;
  train(16 * MiB);
  advisor.observe([...job.take(), { type: 'phase' }]);
  train(8 * MiB);
  advisor.observe(job.take());
  expect(Math.max(...advisor.advise(alone).plan.slots.map(({ bytes }) => bytes))).toBe(8 * MiB);
});

test('a job that never faults gets no plan', () => {
  expect(plansOf(watch()(10, alone))).toEqual([]);
});

test("a job that moves data by a former daemon's plan gets one new plan", () => {
  const run = watch();
  expect(plansOf(run(30, leased(10 * GiB), { copies: true }))).toHaveLength(1);
});

test('a plan that does not help is tried again ever more rarely', () => {
  const steps = watch()(80, alone, { faults: 1 }).flatMap(({ plan }, step) => (plan ? [step] : []));
  const gaps = steps.slice(1).map((step, nth) => step - steps[nth]);
  expect(steps.length).toBeOneOf([4, 5]);
  expect(gaps).toEqual(gaps.toSorted((a, b) => a - b));
  expect(gaps.at(-1)).toBeGreaterThan(2 * gaps.at(-2));
});

test('leases matter only when the plan no longer fits them, or could use more', () => {
  const run = watch();
  const [roomy] = plansOf(run(3, leased(10 * GiB), { faults: 1 }));
  expect(places(roomy)).not.toContain(HOST);
  expect(plansOf(run(3, leased(2 * GiB)))).toEqual([]);
  const [revoked] = plansOf(run(1, leased(0)));
  expect(places(revoked)).not.toContain(FIRST_DONOR);
  const [granted] = plansOf(run(1, leased(2 * GiB)));
  expect(places(granted)).not.toContain(HOST);
});

test('an output that outlives its step takes turns between two slots', () => {
  const [plan] = plansOf(watch({ keepsOutput: true })(4, alone, { faults: 1 }));
  const outputs = plan.ops.filter((op) => op.type === 'alloc' && op.bytes === 4 * MiB);
  expect(new Set(outputs.map(({ slot }) => slot)).size).toBe(2);
});

test('once many sizes have been seen, one more plan gives up most of the margin', () => {
  const run = watch();
  const bytes = (step) => [6, 12, 9][step % 3] * MiB;
  const plans = plansOf([...run(3, alone, { faults: 1, bytes }), ...run(30, alone, { bytes })]);
  const largest = plans.map(({ slots }) => Math.max(...slots.map((slot) => slot.bytes)) / MiB);
  expect(largest).toHaveLength(2);
  expect(largest[0]).toBe(15);
  expect(largest[1]).toBeLessThan(13.5);
});

test('where sizes change, the slots hold the largest, and a little more', () => {
  const [plan] = plansOf(watch()(3, alone, { faults: 1, bytes: (step) => [7, 9, 8][step] * MiB }));
  expect(plan.slots.filter(({ bytes }) => bytes > 9 * MiB && bytes <= 11.25 * MiB)).toHaveLength(LAYERS);
});

test('what an evaluation pass frees at once has the slot in which training keeps it', () => {
  const [job, history] = [new Job(), new History()];
  const weights = job.weights(LAYERS);
  const bounds = [];
  for (const evaluates of [false, false, true, false]) {
    bounds.push(job.events.length);
    if (!evaluates) job.free(job.train(weights));
    for (const weight of evaluates ? weights : []) {
      const activation = job.alloc(8 * MiB);
      job.launch(1, weight, activation);
      job.free(activation);
    }
  }
  for (const record of job.take()) history.add(record);
  const { blocks } = foldCycle(history, { bounds, typical: [true, true, true] });
  const activations = blocks.filter(({ bytes }) => bytes === 8 * MiB);
  expect(activations.map(({ uses }) => uses.length >= 2)).toEqual(Array(LAYERS).fill(true));
});

test("a step on PyTorch's own allocator starts where its segments are empty, wherever its period was found to", () => {
  const job = new Job();
  const segments = Array.from({ length: 6 }, () => job.alloc(8 * MiB));
  for (let step = 0; step < 5; step++) {
    for (const segment of segments) job.launch(1, segment);
    for (const segment of segments.toReversed()) {
      job.launch(2, segment);
      job.records.push({ type: 'emptied', id: segment });
    }
  }
  const history = new History();
  for (const record of job.take()) history.add(record);
  const launches = 2 * segments.length;
  for (let shift = 1; shift <= launches; shift++) {
    const bounds = [0, 1, 2, 3].map((period) => segments.length + shift + period * launches);
    const { blocks } = foldCycle(history, { bounds, typical: [true, true, true] });
    expect(Math.max(...blocks.map(({ dies }) => dies)), `shifted by ${shift}`).toBe(launches);
  }
});
