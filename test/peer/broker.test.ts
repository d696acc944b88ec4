import fc from 'fast-check';
import { expect, test } from 'vitest';
import { shareOut, type Borrower, type Offer } from '../../src/peer/broker.js';
import { GiB, MiB } from '../../src/sizes.js';
import { sum } from '../../src/sum.js';

const offer = (spareBytes: number, more = {}): Offer => ({ spareBytes, contextBytes: 0, maxBytes: Infinity, ...more });
const borrower = (needBytes: number, ...allowed: boolean[]): Borrower => ({
  needBytes,
  loans: allowed.map((may) => ({ allowed: may, leaseBytes: 0, heldBytes: 0, hasContext: false })),
});
const inGiB = (leases: number[][]) => leases.map((row) => row.map((bytes) => Math.round((10 * bytes) / GiB) / 10));

/** One round, after which each borrower has filled or drained its leases as far as it needs them. */
function round(offers: Offer[], borrowers: Borrower[]): Borrower[] {
  return shareOut(offers, borrowers).map((leases, at) => {
    let left = borrowers[at].needBytes;
    const loans = borrowers[at].loans.map((loan, donor) => {
      const heldBytes = Math.min(leases[donor], left);
      left -= heldBytes;
      return { ...loan, leaseBytes: leases[donor], heldBytes };
    });
    return { ...borrowers[at], loans };
  });
}
const settled = (offers: Offer[], borrowers: Borrower[]) => round(offers, round(offers, round(offers, borrowers)));
const leasesOf = (borrowers: Borrower[]) => borrowers.map(({ loans }) => loans.map((loan) => loan.leaseBytes));

const size = (most: number) => fc.integer({ min: 0, max: most * 1024 }).map((count) => count * MiB);
const orZero = (sizes: fc.Arbitrary<number>) => fc.oneof(fc.constant(0), sizes);
const machines = fc.integer({ min: 1, max: 4 }).chain((donors) => {
  const each = <T>(item: fc.Arbitrary<T>) => fc.array(item, { minLength: donors, maxLength: donors });
  const loan = fc.record({
    allowed: fc.boolean(),
    leaseBytes: orZero(size(8)),
    heldBytes: orZero(size(8)),
    hasContext: fc.boolean(),
  });
  return fc.tuple(
    each(
      fc.record({ spareBytes: size(32), contextBytes: size(1), maxBytes: fc.oneof(fc.constant(Infinity), size(8)) }),
    ),
    fc.array(fc.record({ needBytes: orZero(size(32)), loans: each(loan) }), { maxLength: 6 }),
  );
});
const forAllMachines = (check: (offers: Offer[], borrowers: Borrower[]) => void) =>
  fc.assert(
    fc.property(machines, ([offers, borrowers]) => check(offers, borrowers)),
    { seed: 1, numRuns: 500 },
  );

test('leases and new contexts never exceed what a donor has, and go only where they are allowed', () => {
  forAllMachines((offers, borrowers) => {
    const leases = shareOut(offers, borrowers);
    offers.forEach(({ spareBytes, contextBytes, maxBytes }, donor) => {
      const loans = borrowers.map(({ loans }, at) => ({ ...loans[donor], next: leases[at][donor] }));
      const given = loans.filter(({ next }) => next !== 0);
      expect(given.every(({ allowed, next }) => allowed && Number.isInteger(next) && next > 0)).toBe(true);
      expect(sum(given, ({ next }) => next)).toBeLessThanOrEqual(maxBytes);
      expect(sum(given, (loan) => loan.next + (loan.hasContext ? 0 : contextBytes))).toBeLessThanOrEqual(spareBytes);
    });
  });
});

test('memory that one borrower has yet to give back is not leased to another', () => {
  forAllMachines((offers, borrowers) => {
    const leases = shareOut(offers, borrowers);
    offers.forEach(({ spareBytes, maxBytes }, donor) => {
      const held = borrowers.map(({ loans }) => loans[donor].heldBytes);
      const committed = sum([...held.keys()], (at) => Math.max(held[at], leases[at][donor]));
      expect(committed).toBeLessThanOrEqual(Math.max(sum(held, Number), Math.min(spareBytes, maxBytes)));
    });
  });
});

test('leases come to rest', () => {
  forAllMachines((offers, borrowers) => {
    const before = settled(offers, borrowers);
    expect(leasesOf(round(offers, before))).toEqual(leasesOf(before));
  });
});

test('equal borrowers get nearly equal totals, whatever they held before', () => {
  forAllMachines((offers, borrowers) => {
    const equals = borrowers.map(({ loans }) => ({
      needBytes: 64 * GiB,
      loans: loans.map((loan) => ({ ...loan, allowed: true, hasContext: true })),
    }));
    const totals = leasesOf(settled(offers, equals)).map((leases) => sum(leases, Number));
    for (const total of totals) expect(total + 16 * MiB).toBeGreaterThanOrEqual(0.88 * Math.max(...totals));
  });
});

test('small changes in what is spare shift no lease', () => {
  const start = settled([offer(8 * GiB)], [borrower(9 * GiB, true), borrower(9 * GiB, true)]);
  for (const change of [-0.02, 0.02, 0.05]) {
    expect(leasesOf(round([offer(8 * GiB * (1 + change))], start))).toEqual(leasesOf(start));
  }
  expect(inGiB(leasesOf(round([offer(4 * GiB)], start)))).toEqual([[1.9], [1.9]]);
});

test('a job that fits is offered what no other needs, and loses it when one does', () => {
  const offers = [offer(100 * GiB, { maxBytes: 8 * GiB })];
  expect(inGiB(shareOut(offers, [borrower(0, true)]))).toEqual([[8]]);
  expect(inGiB(shareOut(offers, [borrower(0, true), borrower(4 * GiB, true)]))).toEqual([[2], [6]]);
  expect(inGiB(shareOut(offers, [borrower(0, true), borrower(9 * GiB, true)]))).toEqual([[0], [8]]);
});

test('a borrower with one donor is not crowded out by one that has two', () => {
  const offers = [0, 1].map(() => offer(100 * GiB, { maxBytes: 4 * GiB }));
  const leases = shareOut(offers, [borrower(50 * GiB, true, true), borrower(50 * GiB, true, false)]);
  expect(inGiB(leases)).toEqual([
    [0, 4],
    [4, 0],
  ]);
});

test('a newcomer gets its share as the first borrower lets go', () => {
  const offers = [offer(100 * GiB, { maxBytes: 8 * GiB })];
  const [first] = settled(offers, [borrower(50 * GiB, true)]);
  const meeting = round(offers, [first, borrower(50 * GiB, true)]);
  expect(inGiB(leasesOf(meeting))).toEqual([[4], [0]]);
  expect(inGiB(leasesOf(round(offers, meeting)))).toEqual([[4], [4]]);
});

test('a crowd does not spend a small donor on contexts', () => {
  const crowd = Array.from({ length: 200 }, () => borrower(50 * GiB, true));
  const leases = shareOut([offer(4.2 * GiB, { contextBytes: GiB / 2 })], crowd).flat();
  expect(inGiB([leases.filter(Boolean)])).toEqual([[0.5, 0.5, 0.5, 0.5]]);
});
