// Divides one card among the contexts on it.
import { groupBy } from '../group-by.js';
import { sum } from '../sum.js';
import { raise, type Member } from './shares.js';

export interface Card {
  /** What jobs can hold there in all: what is free, theirs or lent, less the headroom. */
  roomBytes: number;
  /** How far the driver may eat into the headroom before budgets are cut for it. */
  slackBytes: number;
  /** The operator's limit on all budgets together. */
  maxBytes: number;
}

export interface Claim extends Member {
  /** What it must have to run at all. */
  floorBytes: number;
  /** What it needs to run at full speed; nothing for an idle one. */
  needBytes: number;
  /** What it has allocated. An idle one keeps that on the card while no other needs the room. */
  liveBytes: number;
  /** The part of that for which its own host limit has no room. */
  stuckBytes: number;
  maxBytes: number;
  /** The present one; 0 for a newcomer. */
  budgetBytes: number;
}

/** A budget within this of its fair size is left alone, because a change may cost the job a new plan. */
const TOLERANCE = 1 / 16;

/** Meets each want in turn, by weight, as far as the card allows. */
function meet(card: Card, claims: Claim[], wants: ((claim: Claim) => number)[]): number[] {
  const bytes = Math.min(card.roomBytes, card.maxBytes);
  const topsFor = (want: (claim: Claim) => number): number[] =>
    claims.map((claim) => Math.min(claim.maxBytes, want(claim)));
  return wants.reduce(
    (shares, want) => raise(bytes, claims, shares, topsFor(want)),
    claims.map(() => 0),
  );
}

/** What each would get if all wanted the whole card. */
export const fairShares = (card: Card, claims: Claim[]): number[] => meet(card, claims, [() => Infinity]);

/**
 * What each may hold without being able to give it back. Together, a user's come to what that user would have of the
 * card if `users` users wanted all of it, whether or not they have come yet.
 */
export function firmShares(card: Card, claims: Claim[], users: number): number[] {
  const ofUsers = groupBy(claims, ({ groups }) => groups[0]);
  const weights = sum([...ofUsers.keys()], ({ weight }) => weight) + Math.max(0, users - ofUsers.size);
  const shares = new Map<Claim, number>();
  for (const [{ weight }, own] of ofUsers) {
    const roomBytes = Math.floor((Math.min(card.roomBytes, card.maxBytes) * weight) / weights);
    const wants = [(c: Claim) => c.stuckBytes, (c: Claim) => c.floorBytes, (c: Claim) => c.liveBytes, () => Infinity];
    meet({ ...card, roomBytes }, own, wants).forEach((bytes, at) => shares.set(own[at], bytes));
  }
  return claims.map((claim) => shares.get(claim)!);
}

/** The next budgets. Needs are met first, and the rest is handed out unasked: a job grows faster than it could ask. */
export function divideCard(card: Card, claims: Claim[]): number[] {
  const shares = meet(card, claims, [(c) => c.floorBytes, (c) => c.needBytes, (c) => c.liveBytes, () => Infinity]);
  const budgets = claims.map(({ budgetBytes }) => budgetBytes);
  const allowed = meet({ ...card, roomBytes: sum(budgets, Number) }, claims, [(c) => c.budgetBytes]);
  const isNear = (bytes: number, at: number): boolean =>
    bytes <= allowed[at] &&
    Math.abs(shares[at] - bytes) <= TOLERANCE * shares[at] &&
    // The last few percent decide whether a job pages at all.
    (bytes >= claims[at].needBytes || shares[at] < claims[at].needBytes);
  return budgets.every(isNear) && sum(budgets, Number) <= card.roomBytes + card.slackBytes ? budgets : shares;
}
