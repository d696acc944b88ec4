import { type Choice, chooseDrops } from '../pager/drops.js';
import { chooseEvictions } from '../pager/evictions.js';
import { assignFrames, type Packing } from '../pager/frames.js';
import { leaveInPlace } from '../pager/in-place.js';
import { allowForCopies, guessStall, type Rates } from '../pager/residency.js';
import type { Resources } from '../pager/resources.js';
import { liveBytes, namedBytes, type Step } from '../pager/step.js';
import { chooseTiers, type Tiers } from '../pager/tiers.js';
import { findTrips } from '../pager/trips.js';
import { greatest, sum } from '../sum.js';
import { type Schedule, scheduleMoves } from './schedule.js';

export interface Layout extends Omit<Packing, 'excess'>, Schedule {
  tiers: Tiers;
  /** The drops, if it has any. The other fields then refer to the blocks and launches of `choice.step`. */
  choice?: Choice;
}

interface Approach {
  /** The share of the card that is left to pieces on their way, even when it is fullest. */
  headroom: number;
  /** Whether to save fetches by evicting what is only waiting to be freed. */
  thrifty: boolean;
}

const MAX_PACKINGS = 10;
/**
 * After this many packings, a shortage of frames is taken to be moving about, and room is given up throughout the step.
 */
const LOCAL_PACKINGS = 2;
/** Links never quite reach their rate, and a plan that counts on less leaves slack for that. */
const RATE_MARGIN = 0.8;
/** Launches may run slower than they were timed, and the links must not run out of copies then. */
const BACKLOG_MARGIN = 1.6;
/** However fast the links, each direction's copies get this share of the step, so that a late one stalls nothing. */
const LEAST_COPY_SHARE = 0.25;
/** A plan within this factor of the launches' own time has links that keep up. */
const NEAR_NATIVE = 1.1;
/** Remaking must promise to take this share off the step, since its times are partly guesses. */
const LEAST_GAIN = 0.02;
/** Pieces fill about this share of the frames. */
const PACKED_SHARE = 0.98;
/** If so many of the best choices of drops do not pack, none is used. */
const MAX_CHOICES = 3;
const CARD_SHARES = [7 / 8, 3 / 4, 5 / 8, 1 / 2, 3 / 8];
const HEADROOMS = [1 / 16, 1 / 8, 3 / 16, 1 / 4];

/** The rate of all links together: at least, given how the overflow will be shared among them, and at most. */
function linkRates({ hostRate, donors }: Resources, overflowBytes: number): Rates {
  const lending = donors.filter(({ leaseBytes }) => leaseBytes > 0);
  const toHost = 1 - sum(lending, ({ leaseBytes }) => leaseBytes) / Math.max(overflowBytes, 1);
  const peerRate = Math.max(hostRate, ...lending.map(({ rate }) => rate));
  const shared = toHost > 0 ? (hostRate + sum(lending, (donor) => donor.hostRate)) / toHost : Infinity;
  return {
    least: RATE_MARGIN * Math.min(peerRate, shared),
    most: BACKLOG_MARGIN * (hostRate + sum(lending, ({ rate }) => rate)),
  };
}

/** Frames never fill to the last byte, so this gives up room wherever they run short, until the pieces pack. */
function pack(step: Step, resources: Resources, { headroom, thrifty }: Approach): Packing | undefined {
  const { frameBytes, hostLimitBytes, donors } = resources;
  // Small allocations may yet need another frame, and would spoil the plan by taking one of its own.
  const frames = resources.frames - Number(resources.frames > 64);
  const live = liveBytes(step);
  const peakBytes = greatest(live);
  const mostOverflow = Math.max(0, hostLimitBytes + sum(donors, ({ leaseBytes }) => leaseBytes) - 2 * frameBytes);
  const { least, most } = linkRates(resources, peakBytes - frames * frameBytes);
  const named = namedBytes(step);
  let room = live.map(() => frames * frameBytes);
  for (let attempt = 0; attempt < MAX_PACKINGS; attempt++) {
    const overflow = live.map((bytes, at) => bytes - (1 - headroom) * room[at]);
    if (overflow.some((bytes) => bytes > mostOverflow)) break;
    const evictions = chooseEvictions(step, overflow, frameBytes, thrifty);
    if (!evictions) break;
    const unhurried = sum(evictions, ({ bytes }) => bytes) / (LEAST_COPY_SHARE * sum(step.seconds, Number));
    const absences = allowForCopies(step, evictions, room, { least: Math.min(unhurried, least), most });
    const packed = assignFrames(step, absences, frameBytes, frames);
    if (packed.frames <= frames) return packed;
    const everywhere = attempt < LOCAL_PACKINGS ? 0 : packed.frames - frames + attempt - LOCAL_PACKINGS;
    room = room.map((bytes, at) => {
      const less = Math.min(bytes, peakBytes) - Math.max(packed.excess[at], everywhere) * frameBytes;
      // What a launch names cannot leave, but the launches around it can still give way.
      return Math.max(less, named[at] / (1 - headroom));
    });
  }
  return undefined;
}

function layOut(step: Step, resources: Resources, approach: Approach): Layout | undefined {
  const packed = pack(step, resources, approach);
  if (!packed) return undefined;
  const trips = findTrips(step, packed.placements, resources.frameBytes);
  const tiers = chooseTiers(trips.trips, resources, step.seconds);
  return { ...packed, tiers, ...scheduleMoves(step.seconds, trips, tiers, resources) };
}

/** Lays a step out by one approach, and then by others while that helps. */
function refine(step: Step, resources: Resources, approach: Approach): Layout | undefined {
  let best = layOut(step, resources, approach);
  const improveBy = (change: Partial<Approach>): boolean => {
    const layout = best && layOut(step, resources, { ...approach, ...change });
    if (!best || !layout || layout.stepSeconds >= best.stepSeconds) return false;
    [best, approach] = [layout, { ...approach, ...change }];
    return true;
  };
  // Thrift can make a copy out due at the last moment. So this tries without it if the links keep up, and with it if
  // not.
  const keepsUp = best !== undefined && best.stepSeconds < NEAR_NATIVE * sum(step.seconds, Number);
  if (keepsUp === approach.thrifty) improveBy({ thrifty: !keepsUp });
  // Around a peak there is room for copies to run ahead in. A card that is always full has none, unless more leaves.
  const alwaysFull = liveBytes(step).every((bytes) => bytes > resources.frames * resources.frameBytes);
  for (const headroom of alwaysFull ? HEADROOMS : []) if (!improveBy({ headroom })) break;
  return best;
}

const besideKept = (resources: Resources, { keptBytes }: Choice): Resources => ({
  ...resources,
  frames: resources.frames - Math.ceil(keptBytes / resources.frameBytes),
});

/**
 * A guess at how long the step would wait for its copies. Packing takes far longer, and seldom gives a very different
 * time.
 */
function guessStepStall(step: Step, resources: Resources): number {
  const live = liveBytes(step);
  const roomBytes = PACKED_SHARE * resources.frames * resources.frameBytes;
  const overflow = live.map((bytes) => bytes - roomBytes);
  const evictions = chooseEvictions(step, overflow, resources.frameBytes, false);
  const { least } = linkRates(resources, greatest(overflow));
  // Some of the margin stays, since a few drops too many cost far less than a few too few.
  const rate = (least + least / RATE_MARGIN) / 2;
  return evictions ? guessStall(step, evictions, live.fill(roomBytes), rate) : Infinity;
}

/** A trip costs nothing while its link keeps up, so the best plan drops about as little as lets the links do that. */
function planWithDrops(step: Step, resources: Resources): Layout | undefined {
  const guesses: { choice: Choice; seconds: number }[] = [];
  let least = Infinity;
  for (const choice of chooseDrops(step, resources.frames * resources.frameBytes).reverse()) {
    const seconds = sum(choice.step.seconds, Number) + guessStepStall(choice.step, besideKept(resources, choice));
    // With still fewer drops, the links would only fall further behind.
    if (seconds > NEAR_NATIVE * least) break;
    least = Math.min(least, seconds);
    guesses.push({ choice, seconds });
  }
  for (const { choice } of guesses.sort((a, b) => a.seconds - b.seconds).slice(0, MAX_CHOICES)) {
    const layout = refine(choice.step, besideKept(resources, choice), { headroom: 0, thrifty: false });
    if (layout) return { ...layout, choice };
  }
  return undefined;
}

const better = (dropping?: Layout, moving?: Layout): Layout | undefined =>
  dropping && dropping.stepSeconds < (1 - LEAST_GAIN) * (moving?.stepSeconds ?? Infinity) ? dropping : moving;

/**
 * Gives wide launches ever less of the card, until the step packs. Those that share blocks keep each other's frames
 * taken, so each may get far less than the card.
 */
function planInPlace(step: Step, resources: Resources): Layout | undefined {
  for (const share of CARD_SHARES) {
    const rest = leaveInPlace(step, resources, share);
    const layout = rest && refine(rest, resources, { headroom: 0, thrifty: true });
    if (layout) return better(planWithDrops(rest, resources), layout);
  }
  return undefined;
}

/** Decides what goes where and when. A block gets no frames for the last pieces that it is to use in place. */
export function planStep(step: Step, resources: Resources): Layout | undefined {
  const [seconds, stall] = [sum(step.seconds, Number), guessStepStall(step, resources)];
  const dropping = stall > LEAST_GAIN * seconds ? planWithDrops(step, resources) : undefined;
  // At best, the waits of the two directions overlap.
  if (dropping && dropping.stepSeconds < seconds + stall / 2) return dropping;
  const moving = refine(step, resources, { headroom: 0, thrifty: true }) ?? planInPlace(step, resources);
  return better(dropping, moving);
}
