import fc from 'fast-check';
import { expect, test } from 'vitest';
import { planStep } from '../../src/prefetch/planner.js';
import { CARD, FIRST_DONOR, HOST } from '../../src/protocol/records.js';
import { GiB, MiB } from '../../src/sizes.js';
import { anyStep, FRAME_BYTES, resourcesFor, surprises } from '../support/steps.js';

test('a plan keeps to its frames, holds none twice, and has every block back before its use', () => {
  let paged = 0;
  const leases = fc.array(fc.constantFrom(0, 16 * MiB, 64 * MiB, GiB), { maxLength: 3 });
  const property = fc.property(anyStep, fc.constantFrom(0.6, 0.8, 1.2), leases, (step, share, leaseBytes) => {
    const resources = resourcesFor(step, share, leaseBytes);
    const layout = planStep(step, resources);
    // `surprises` knows nothing of pieces that stay in place.
    if (
      !layout ||
      layout.placements.some(
        ({ frames }, at) => frames.length * FRAME_BYTES < layout.placements[at].offset + step.blocks[at].bytes,
      )
    )
      return;
    if (layout.moves.flat().length > 0) paged++;
    expect(Math.max(...layout.placements.flatMap(({ frames }) => frames))).toBeLessThan(resources.frames);
    step.blocks.forEach(({ offset }, block) =>
      expect(offset ?? layout.placements[block].offset).toBe(layout.placements[block].offset),
    );
    layout.tiers.donorBytes.forEach((bytes, donor) => expect(bytes).toBeLessThanOrEqual(leaseBytes[donor]));
    expect(surprises(step, layout)).toEqual([]);
  });
  fc.assert(property, { seed: 1, numRuns: 150 });
  expect(paged).toBeGreaterThan(40);
});

/** Activations that wait for the backward pass, a millisecond a launch. */
const stack = (layers) => ({
  seconds: Array(2 * layers).fill(1e-3),
  blocks: Array.from({ length: layers }, (_, at) => ({
    bytes: 16 * MiB,
    uses: [at, 2 * layers - 1 - at],
    dies: 2 * layers - at,
  })),
});
const targets = (layout) => new Set(layout.moves.flat().map(({ to }) => to));

test('copies hide behind the launches when the link has time for them', () => {
  const step = stack(40);
  expect(planStep(step, resourcesFor(step, 0.5)).stepSeconds).toBeCloseTo(0.08, 4);
});

/** The stack, with a launch at its peak that needs more, and a block whose last use is just before. */
function spiked(layers) {
  const step = stack(layers);
  step.blocks.push({ bytes: 64 * MiB, uses: [layers - 1], dies: layers + 1 });
  step.blocks.push({ bytes: 64 * MiB, uses: [layers], dies: layers + 1 });
  return step;
}
const fetches = (layout) => layout.moves.flat().filter(({ to }) => to === CARD).length;

test('a slow link is spared the fetch of what is only waiting to be freed', () => {
  const step = spiked(40);
  const layout = planStep(step, { ...resourcesFor(step, 0.5), hostRate: 5e9 });
  expect(layout.moves.flat().length - 2 * fetches(layout)).toBeGreaterThanOrEqual((64 * MiB) / FRAME_BYTES);
});

test('a fast link does not stall a launch to save a fetch', () => {
  const step = spiked(40);
  expect(planStep(step, resourcesFor(step, 0.5)).stepSeconds).toBeCloseTo(0.08, 4);
});

test('a link that sets the pace carries only the overflow, and is hardly ever idle', () => {
  const step = stack(40);
  const layout = planStep(step, { ...resourcesFor(step, 0.5), hostRate: 2e9 });
  expect(layout.stepSeconds).toBeLessThan((1.04 * 2 * 320 * MiB) / 2e9);
});

test('what fits in the leases goes there and nowhere else, and the rest makes the donors lanes', () => {
  const step = stack(40);
  expect(targets(planStep(step, resourcesFor(step, 0.5, [GiB])))).toEqual(new Set([CARD, FIRST_DONOR]));
  const staged = planStep(step, resourcesFor(step, 0.5, [32 * MiB, 32 * MiB]));
  expect(staged.tiers.laneDonors).toEqual([0, 1]);
  expect(targets(staged)).toEqual(new Set([CARD, HOST, FIRST_DONOR, FIRST_DONOR + 1]));
});

test('a launch that is wider than the card leaves pieces in place, and there is no plan for an overflow that the host cannot take', () => {
  const step = stack(40);
  expect(planStep(step, { ...resourcesFor(step, 1), frames: 3 }).placements[0].frames).toHaveLength(2);
  expect(planStep(step, { ...resourcesFor(step, 0.5), hostLimitBytes: 300 * MiB })).toBeUndefined();
});

test('a card that is always full keeps room for copies to run ahead in', () => {
  const blocks = Array.from({ length: 24 }, (_, at) => ({ bytes: 64 * MiB, uses: [at], dies: Infinity, offset: 0 }));
  const step = { seconds: Array(24).fill(1e-3), blocks };
  expect(planStep(step, resourcesFor(step, 2 / 3)).stepSeconds).toBeLessThan(1.1 * 0.024);
});

test('blocks that are small beside a frame, and leave one after another, share frames', () => {
  const count = 3000;
  const blocks = Array.from({ length: count }, (_, at) => ({
    bytes: (2 + (at % 3)) * MiB,
    uses: [at, 2 * count - 1 - at],
    dies: 2 * count - at,
  }));
  const resources = {
    frames: Math.floor(count / 16),
    frameBytes: 32 * MiB,
    hostLimitBytes: Infinity,
    hostRate: 55e9,
    donors: [],
  };
  expect(planStep({ seconds: Array(2 * count).fill(50e-6), blocks }, resources)?.stepSeconds).toBeCloseTo(0.3, 2);
});
