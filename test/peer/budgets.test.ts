import fc from 'fast-check';
import { expect, test } from 'vitest';
import { divideCard, type Claim } from '../../src/peer/budgets.js';
import { chooseGpu } from '../../src/peer/placement.js';
import type { Gpu } from '../../src/peer/topology.js';
import { GiB } from '../../src/sizes.js';
import { sum } from '../../src/sum.js';

const bytes = fc.integer({ min: 0, max: 160 * GiB });
const limit = fc.oneof(fc.constant(Infinity), bytes);
const group = fc.record({ weight: fc.constantFrom(0.001, 1, 3, 1000), maxBytes: limit });
const card = fc.record({ roomBytes: bytes, slackBytes: fc.constant(GiB), maxBytes: limit });
const claims = fc.tuple(group, group).chain((users) => {
  const groups = fc.tuple(fc.constantFrom(...users), group);
  const sizes = { floorBytes: fc.nat(GiB), needBytes: bytes, liveBytes: bytes, maxBytes: limit, budgetBytes: bytes };
  return fc.array(fc.record({ groups, ...sizes }), { minLength: 1, maxLength: 6 });
});

test('budgets keep to every limit, and stay as they are once they are set', () => {
  const property = fc.property(card, claims, (card, claims: Claim[]) => {
    const budgets = divideCard(card, claims);
    expect(
      budgets.every((budget, at) => Number.isInteger(budget) && budget >= 0 && budget <= claims[at].maxBytes),
    ).toBe(true);
    expect(sum(budgets, Number)).toBeLessThanOrEqual(Math.min(card.maxBytes, card.roomBytes + card.slackBytes));
    for (const group of claims.flatMap(({ groups }) => groups)) {
      expect(
        sum([...claims.keys()], (at) => (claims[at].groups.includes(group) ? budgets[at] : 0)),
      ).toBeLessThanOrEqual(group.maxBytes);
    }
    expect(
      divideCard(
        card,
        claims.map((claim, at) => ({ ...claim, budgetBytes: budgets[at] })),
      ),
    ).toEqual(budgets);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test('of two idle cards a job takes the one whose neighbours can lend more', () => {
  const links = [
    [0, 1, 0, 0],
    [1, 0, 0, 0],
    [0, 0, 0, 1],
    [0, 0, 1, 0],
  ];
  const gpus = links.map((row, index) => ({
    index,
    hostRate: 0.5,
    peerRates: row,
    peerAccess: row.map(Boolean),
  })) as Gpu[];
  const load = (jobs: number, spare: number) => ({ jobs, spareBytes: spare * GiB, lendableBytes: spare * GiB });
  expect(chooseGpu(gpus, gpus, [load(0, 80), load(1, 2), load(0, 80), load(1, 60)])).toBe(gpus[2]);
  expect(chooseGpu(gpus, gpus, [load(0, 20), load(1, 80), load(1, 80), load(1, 80)])).toBe(gpus[0]);
});
