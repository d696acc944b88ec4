import fc from 'fast-check';
import { expect, test } from 'vitest';
import { cutIntoPieces } from '../../src/pager/pieces.js';
import { liveBytes } from '../../src/pager/step.js';
import { planStep } from '../../src/prefetch/planner.js';
import { CARD, FIRST_DONOR, HOST } from '../../src/protocol/records.js';
import { GiB, MiB } from '../../src/sizes.js';
import { anyStep, FRAME_BYTES } from '../support/steps.js';

const resourcesFor = (step, share, leases = []) => ({
  frames: Math.ceil((share * Math.max(...liveBytes(step))) / FRAME_BYTES),
  frameBytes: FRAME_BYTES,
  hostLimitBytes: 4 * GiB,
  hostRate: 55e9,
  donors: leases.map((leaseBytes) => ({ leaseBytes, rate: 375e9, hostRate: 55e9 })),
});

/** Follows a layout as the hook would, and lists what it would have had to do unplanned once the step is steady. */
function surprises({ seconds, blocks }, { placements, moves }) {
  const launches = seconds.length;
  const pieces = blocks.map(({ bytes }, block) => {
    const { offset, frames } = placements[block];
    return cutIntoPieces(bytes, offset, FRAME_BYTES).map((piece, index) => ({ ...piece, block, frame: frames[index] }));
  });
  const found = [];
  for (let at = 0; at < 5 * launches; at++) {
    const is = (time) => time % launches === at % launches;
    const note = (what) => at >= 3 * launches && found.push(`${what} at ${at % launches}`);
    const named = new Set([...blocks.keys()].filter((block) => blocks[block].uses.some(is)));
    const enter = (piece) => {
      for (const other of pieces.flat()) {
        if (!other.onCard || other.frame !== piece.frame || other.end <= piece.begin || piece.end <= other.begin)
          continue;
        if (named.has(other.block)) note('a frame held twice');
        if (other.dirty) note('an eviction');
        Object.assign(other, { onCard: false, dirty: false });
      }
      piece.onCard = true;
    };
    blocks.forEach(({ dies }, block) => {
      if (is(dies))
        for (const piece of pieces[block]) Object.assign(piece, { onCard: false, dirty: false, written: false });
    });
    for (const { slot, piece: index, to } of moves[at % launches]) {
      const piece = pieces[slot][index];
      if (to === CARD && !piece.onCard) enter(piece);
      if (to !== CARD && !named.has(slot)) piece.dirty = false;
    }
    for (const piece of [...named].flatMap((block) => pieces[block])) {
      if (!piece.onCard && piece.written) note('a fault');
      if (!piece.onCard) enter(piece);
      piece.dirty = piece.written = true;
    }
  }
  return found;
}

test('a plan keeps to its frames, holds none twice, and has every block back before its use', () => {
  let paged = 0;
  const leases = fc.array(fc.constantFrom(0, 16 * MiB, 64 * MiB, GiB), { maxLength: 3 });
  const property = fc.property(anyStep, fc.constantFrom(0.6, 0.8, 1.2), leases, (step, share, leaseBytes) => {
    const resources = resourcesFor(step, share, leaseBytes);
    const layout = planStep(step, resources);
    if (!layout) return;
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

test('there is no plan for a launch that is wider than the card, or an overflow that the host cannot take', () => {
  const step = stack(40);
  expect(planStep(step, { ...resourcesFor(step, 1), frames: 3 })).toBeUndefined();
  expect(planStep(step, { ...resourcesFor(step, 0.5), hostLimitBytes: 300 * MiB })).toBeUndefined();
});

test('a card that is always full keeps room for copies to run ahead in', () => {
  const blocks = Array.from({ length: 24 }, (_, at) => ({ bytes: 64 * MiB, uses: [at], dies: Infinity, offset: 0 }));
  const step = { seconds: Array(24).fill(1e-3), blocks };
  expect(planStep(step, resourcesFor(step, 2 / 3)).stepSeconds).toBeLessThan(1.1 * 0.024);
});
