// Shares the donors' spare memory among borrowers. Donors and borrowers are known by their places in the lists.
import { MiB } from '../sizes.js';
import { sum } from '../sum.js';
import { pour } from './shares.js';

export interface Offer {
  /** What borrowers may hold there in all, what they hold now included. A context that is yet to be made is paid from it. */
  spareBytes: number;
  contextBytes: number;
  /** The most that it lends, net of contexts. */
  maxBytes: number;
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

const PAGE_BYTES = 2 * MiB;
/** Leases leave this much of the spare memory over, so that a small fall in it cuts none. */
const SLACK = 1 / 32;
/** A lease within this of its fair size is left alone, because a change may cost the borrower a new plan. */
const TOLERANCE = 1 / 16;

/** What these loans may add up to. */
function limitOf(offer: Offer, loans: Loan[], slack = 0): number {
  const contexts = sum(loans, (loan) => (loan.hasContext ? 0 : offer.contextBytes));
  return Math.max(0, Math.min(offer.maxBytes, offer.spareBytes * (1 - slack) - contexts));
}

/** Divides one donor. `totals` is what each borrower has of its need from other donors, and is brought up to date. */
function divide(offer: Offer, loans: Loan[], needs: number[], totals: number[]): number[] {
  const shares = loans.map(() => 0);
  const limit = (members: number[]): number =>
    limitOf(
      offer,
      members.map((at) => loans[at]),
      SLACK,
    );
  // A borrower is let in only while all would get more than its context takes.
  const admit = (members: number[], candidates: number[], taken: number): number[] =>
    candidates.reduce((admitted, at) => {
      const more = [...admitted, at];
      const least = loans[at].hasContext ? PAGE_BYTES : Math.min(offer.contextBytes, offer.maxBytes / more.length);
      return limit(more) - taken >= Math.floor(least) * more.length ? more : admitted;
    }, members);

  const allowed = [...loans.keys()].filter((at) => loans[at].allowed);
  const needy = admit(
    [],
    allowed.filter((at) => needs[at] > 0),
    0,
  );
  const vessels = needy.map((at) => ({ level: totals[at], top: needs[at] }));
  pour(limit(needy), vessels).forEach((bytes, place) => {
    shares[needy[place]] = bytes;
    totals[needy[place]] += bytes;
  });

  // The rest is handed out unasked: a job outgrows its card faster than it could ask. The newest is the likeliest to.
  const taken = sum(shares, Number);
  const members = admit(needy, allowed.filter((at) => needs[at] === 0).reverse(), taken);
  for (const at of members) shares[at] += Math.max(0, limit(members) - taken) / members.length;
  return shares;
}

/** Moves one donor's leases to their shares, as far as others have let go of the memory, and only if it is worth it. */
function settle(offer: Offer, loans: Loan[], shares: number[]): number[] {
  const leased = (leases: number[]): Loan[] => loans.filter((_, at) => leases[at] > 0);
  const overdue = sum([...loans.keys()], (at) => Math.max(0, loans[at].heldBytes - shares[at]));
  const wanted = sum([...loans.keys()], (at) => Math.max(0, shares[at] - loans[at].heldBytes));
  const unshared = Math.max(0, limitOf(offer, leased(shares), SLACK) - sum(shares, Number));
  const part = wanted > 0 ? Math.max(0, 1 - Math.max(0, overdue - unshared) / wanted) : 0;
  const next = shares.map((share, at) => {
    const held = Math.min(share, loans[at].heldBytes);
    return Math.floor((held + (share - held) * part) / PAGE_BYTES) * PAGE_BYTES;
  });

  const present = loans.map((loan) => (loan.allowed ? loan.leaseBytes : 0));
  const committed = sum([...loans.keys()], (at) => Math.max(present[at], loans[at].heldBytes));
  const near = next.every((bytes, at) => Math.abs(bytes - present[at]) <= TOLERANCE * bytes);
  return near && committed <= limitOf(offer, leased(present)) ? present : next;
}

/** The next lease of each borrower on each donor. Needs are met first, the least served borrower before the others. */
export function shareOut(offers: Offer[], borrowers: Borrower[]): number[][] {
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

/** Cuts one borrower's leases to `maxBytes` in all. Those that it uses most are kept. */
export function trim(leases: number[], heldBytes: number[], maxBytes: number): number[] {
  const kept = [...leases];
  let left = Math.floor(maxBytes / PAGE_BYTES) * PAGE_BYTES;
  for (const at of [...leases.keys()].sort((a, b) => heldBytes[b] - heldBytes[a]))
    left -= kept[at] = Math.min(leases[at], left);
  return kept;
}
