import fc from 'fast-check';
import { expect, test } from 'vitest';
import { chooseDrops } from '../../src/pager/drops.js';
import { liveBytes } from '../../src/pager/step.js';
import { planStep } from '../../src/prefetch/planner.js';
import { GiB, MiB } from '../../src/sizes.js';
import { anyStep, resourcesFor, surprises } from '../support/steps.js';

/** Each layer has a slow launch and then a quick one, which reads the first's output. The backward pass reads both. */
function network(layers, { quick = 2e-5, repeatable = true } = {}) {
  const forward = Array.from({ length: layers }, () => [3e-4, quick]).flat();
  const blocks = Array.from({ length: layers }, (_, layer) => {
    const [at, back] = [2 * layer, 3 * layers - 1 - layer];
    return [
      { bytes: 32 * MiB, uses: [at, at + 1, back], writes: [at], dies: back + 1 },
      { bytes: 32 * MiB, uses: [at + 1, back], writes: [at + 1], dies: back + 1 },
    ];
  }).flat();
  const seconds = [...forward, ...Array(layers).fill(6e-4)];
  return { seconds, blocks, repeatable: seconds.map((_, at) => repeatable && at < 2 * layers && at % 2 === 1) };
}
const dropped = (layout) => layout.choice?.errands.flatMap((errands) => errands?.drops ?? []) ?? [];

test('the link carries what it can, and the blocks that are quick to make are dropped', () => {
  const step = network(24);
  const [layout, moving] = [step, { ...step, repeatable: [] }].map((each) => planStep(each, resourcesFor(step, 0.5)));
  expect(dropped(layout).length).toBeGreaterThan(6);
  expect(dropped(layout).filter((block) => block % 2 === 0)).toEqual([]);
  expect(layout.moves.flat().length).toBeGreaterThan(0);
  expect(layout.stepSeconds).toBeLessThan(0.75 * moving.stepSeconds);
});

test.each([
  ['a peer has room', network(24), [GiB]],
  ['remaking takes longer than the link', network(24, { quick: 3e-3 }), []],
  ['no launch can be run again', network(24, { repeatable: false }), []],
])('nothing is dropped if %s', (_, step, leases) => {
  expect(planStep(step, resourcesFor(step, 0.5, leases))).not.toHaveProperty('choice');
});

test('a block is not dropped if its input changes before it is needed', () => {
  const step = network(24);
  // The launch at the peak overwrites the input of every layer but the first.
  for (const block of step.blocks.filter((_, index) => index > 0 && index % 2 === 0)) {
    block.uses = [...new Set([...block.uses, 48])].sort((a, b) => a - b);
    block.writes.push(48);
  }
  const drops = chooseDrops(step, 0.5 * Math.max(...liveBytes(step))).map((choice) => dropped({ choice }));
  expect(drops).toEqual([[1]]);
});

test('a plan with drops keeps to its frames, and has every input back before its rerun', () => {
  let dropping = 0;
  const property = fc.property(anyStep, fc.nat(), (random, seed) => {
    const blocks = random.blocks.map((block) => ({
      ...block,
      writes: block.uses.filter((use) => (use + seed) % 9 === 0),
    }));
    const step = { seconds: random.seconds.map(() => 5e-6), blocks, repeatable: random.seconds.map(() => true) };
    const resources = { ...resourcesFor(step, 0.85), hostRate: 2e9 };
    const layout = planStep(step, resources);
    if (!layout?.choice) return;
    dropping++;
    const frames = layout.placements.flatMap((placement) => placement.frames);
    expect(Math.max(...frames)).toBeLessThan(resources.frames);
    expect(surprises(layout.choice.step, layout)).toEqual([]);
  });
  fc.assert(property, { seed: 1, numRuns: 150 });
  expect(dropping).toBeGreaterThan(10);
});
