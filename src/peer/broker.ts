// Shares the donors' spare memory among borrowers. Donors and borrowers are known by their places in the lists.
import { PAGE_BYTES } from '../sizes.js';
import { sum } from '../sum.js';
import { pour } from './shares.js';

export interface Offer {
  /** What borrowers may hold there in all, what they hold now included. A context that is yet to be made is paid from it. */
  spareBytes: number;
  contextBytes: number;
  /** The most that it lends, net of contexts. */
  maxBytes: number;
  /** Whether it has jobs of its own, which may want their memory back at any time. */
  occupied?: boolean;
}

export interface Borrower {
  /** How much it would use; 0 for a job that fits. */
  needBytes: number;
  /** One for each donor. */
  loans: Loan[];
}

export interface Loan {
  allowed: boolean;
  leaseBytes: number;
  /** More than the lease while the borrower is still giving memory back. */
  heldBytes: number;
  hasContext: boolean;
}

/** Leases leave this much of the spare memory over, so that a small fall in it cuts none. */
const SLACK = 1 / 32;
/** A lease within this of its fair size is left alone, because a change may cost the borrower a new plan. */
const TOLERANCE = 1 / 16;

/** What loans may add up to, once that many new contexts are paid for. */
function limitOf(offer: Offer, contexts: number, slack = 0): number {
  return Math.max(0, Math.min(offer.maxBytes, offer.spareBytes * (1 - slack) - contexts * offer.contextBytes));
}

/** Divides one donor. `totals` is what each borrower has of its need from other donors, and is brought up to date. */
function divide(offer: Offer, loans: Loan[], needs: number[], totals: number[]): number[] {
  const shares = loans.map(() => 0);
  const members: number[] = [];
  let contexts = 0;
  /** A borrower is let in only while all would get more than its context takes. Returns what is left to share. */
  function admit(candidates: number[], taken: number): number {
    for (const at of candidates) {
      const [count, more] = [members.length + 1, Number(!loans[at].hasContext)];
      const least = more ? Math.min(offer.contextBytes, offer.maxBytes / count) : PAGE_BYTES;
      if (limitOf(offer, contexts + more, SLACK) - taken < Math.floor(least) * count) continue;
      members.push(at);
      contexts += more;
    }
    return Math.max(0, limitOf(offer, contexts, SLACK) - taken);
  }

  const allowed = [...loans.keys()].filter((at) => loans[at].allowed);
  const needy = allowed.filter((at) => needs[at] > 0);
  const forNeeds = admit(needy, 0);
  const vessels = members.map((at) => ({ level: totals[at], top: needs[at] }));
  pour(forNeeds, vessels).forEach((bytes, place) => {
    shares[members[place]] = bytes;
    totals[members[place]] += bytes;
  });

  // The rest is handed out unasked: a job outgrows its card faster than it could ask. The newest is the likeliest to.
  const rest = admit(allowed.filter((at) => needs[at] === 0).reverse(), sum(shares, Number));
  for (const at of members) shares[at] += rest / members.length;
  return shares;
}

/** Moves one donor's leases to their shares, as far as others have let go of the memory, and only if it is worth it. */
function settle(offer: Offer, loans: Loan[], shares: number[]): number[] {
  const contextsFor = (leases: number[]): number =>
    loans.filter((loan, at) => leases[at] > 0 && !loan.hasContext).length;
  const overdue = sum([...loans.keys()], (at) => Math.max(0, loans[at].heldBytes - shares[at]));
  const wanted = sum([...loans.keys()], (at) => Math.max(0, shares[at] - loans[at].heldBytes));
  const unshared = Math.max(0, limitOf(offer, contextsFor(shares), SLACK) - sum(shares, Number));
  const part = wanted > 0 ? Math.max(0, 1 - Math.max(0, overdue - unshared) / wanted) : 0;
  const next = shares.map((share, at) => {
    const held = Math.min(share, loans[at].heldBytes);
    return Math.floor((held + (share - held) * part) / PAGE_BYTES) * PAGE_BYTES;
  });

  const present = loans.map((loan) => (loan.allowed ? loan.leaseBytes : 0));
  const committed = sum([...loans.keys()], (at) => Math.max(present[at], loans[at].heldBytes));
  const near = next.every((bytes, at) => Math.abs(bytes - present[at]) <= TOLERANCE * bytes);
  return near && committed <= limitOf(offer, contextsFor(present)) ? present : next;
}

/** Needs are met first, the least served borrower before the others. */
function divideAll(offers: Offer[], borrowers: Borrower[]): number[][] {
  const needs = borrowers.map(({ needBytes }) => needBytes);
  const totals = borrowers.map(() => 0);
  const leases = borrowers.map(() => offers.map(() => 0));
  // Donors that few can reach go first, so that the others can even out what those gave.
  const rivals = offers.map((_, donor) => sum(borrowers, (b) => Number(b.needBytes > 0 && b.loans[donor].allowed)));
  for (const donor of [...offers.keys()].sort((a, b) => rivals[a] - rivals[b])) {
    const loans = borrowers.map((borrower) => borrower.loans[donor]);
    const shares = divide(offers[donor], loans, needs, totals);
    settle(offers[donor], loans, shares).forEach((bytes, at) => (leases[at][donor] = bytes));
  }
  return leases;
}

/**
 * The next lease of each borrower on each donor. An occupied donor is offered only to those for whom the others are not
 * enough, and to those that are there already.
 */
export function shareOut(offers: Offer[], borrowers: Borrower[]): number[][] {
  const sparing = borrowers.map(({ needBytes, loans }) => ({
    needBytes,
    loans: loans.map((loan, at) => (offers[at].occupied && loan.heldBytes === 0 ? { ...loan, allowed: false } : loan)),
  }));
  const leases = divideAll(offers, sparing);
  const isShort = (at: number): boolean => sum(leases[at], Number) < Math.max(1, borrowers[at].needBytes);
  const chosen = borrowers.map((borrower, at) => (isShort(at) ? borrower : sparing[at]));
  return chosen.every((borrower, at) => borrower === sparing[at]) ? leases : divideAll(offers, chosen);
}

/** Cuts one borrower's leases to `maxBytes` in all. Those that it uses most are kept. */
export function trim(leases: number[], heldBytes: number[], maxBytes: number): number[] {
  const kept = [...leases];
  let left = Math.floor(maxBytes / PAGE_BYTES) * PAGE_BYTES;
  for (const at of [...leases.keys()].sort((a, b) => heldBytes[b] - heldBytes[a]))
    left -= kept[at] = Math.min(leases[at], left);
  return kept;
}
