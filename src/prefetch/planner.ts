import { type Choice, chooseDrops } from '../pager/drops.js';
import { chooseEvictions } from '../pager/evictions.js';
import { assignFrames, type Packing } from '../pager/frames.js';
import { leaveInPlace } from '../pager/in-place.js';
import { allowForCopies, type Rates } from '../pager/residency.js';
import type { Resources } from '../pager/resources.js';
import { liveBytes, type Step } from '../pager/step.js';
import { chooseTiers, type Tiers } from '../pager/tiers.js';
import { findTrips } from '../pager/trips.js';
import { sum } from '../sum.js';
import { type Schedule, scheduleMoves } from './schedule.js';

export interface Layout extends Omit<Packing, 'excess'>, Schedule {
  tiers: Tiers;
  /** If there is one, the blocks and the launches of all else here are those of its step. */
  choice?: Choice;
}

interface Approach {
  /** The share of the card that is left to pieces on their way, even when it is fullest. */
  headroom: number;
  /** Whether to save fetches by evicting what is only waiting to be freed. */
  thrifty: boolean;
}

const MAX_PACKINGS = 10;
/** After this many, a shortage of frames is taken to be moving about, and room is given up throughout the step. */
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
  const peakBytes = live.reduce((most, bytes) => Math.max(most, bytes), 0);
  const mostOverflow = Math.max(0, hostLimitBytes + sum(donors, ({ leaseBytes }) => leaseBytes) - 2 * frameBytes);
  const { least, most } = linkRates(resources, peakBytes - frames * frameBytes);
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
    room = room.map((bytes, at) => Math.min(bytes, peakBytes) - Math.max(packed.excess[at], everywhere) * frameBytes);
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
function refine(
  step: Step,
  resources: Resources,
  approach: Approach,
  best = layOut(step, resources, approach),
): Layout | undefined {
  const improveBy = (change: Partial<Approach>): boolean => {
    const layout = best && layOut(step, resources, { ...approach, ...change });
    if (!best || !layout || layout.stepSeconds >= best.stepSeconds) return false;
    [best, approach] = [layout, { ...approach, ...change }];
    return true;
  };
  // Thrift can put a write at the last moment. Links that keep up have no need of it, and would stall for that alone.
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

/** The first choice that leaves the links no more than they can carry away while the card fills. */
function firstGuess(step: Step, resources: Resources, choices: readonly Choice[]): number {
  const live = liveBytes(step);
  const peakBytes = live.reduce((most, bytes) => Math.max(most, bytes), 0);
  const roomBytes = resources.frames * resources.frameBytes;
  const filling = sum(step.seconds.slice(0, live.indexOf(peakBytes)), Number);
  const carried = filling * linkRates(resources, peakBytes - roomBytes).least;
  const index = choices.findIndex((choice) => choice.peakBytes <= roomBytes + carried);
  return index >= 0 ? index : choices.length - 1;
}

/** A trip costs nothing while its link keeps up, so the best plan drops about as little as lets the links do that. */
function planWithDrops(step: Step, resources: Resources): Layout | undefined {
  const choices = chooseDrops(step, resources.frames * resources.frameBytes);
  const approach = { headroom: 0, thrifty: false };
  const layouts = new Map<number, Layout | undefined>();
  const secondsWith = (index: number): number => {
    const choice = index >= 0 ? choices.at(index) : undefined;
    if (choice && !layouts.has(index)) layouts.set(index, layOut(choice.step, besideKept(resources, choice), approach));
    return layouts.get(index)?.stepSeconds ?? Infinity;
  };
  let best = firstGuess(step, resources, choices);
  for (const stride of [4, 2]) {
    const direction = secondsWith(best + stride) < secondsWith(best) ? stride : -stride;
    while (secondsWith(best + direction) < secondsWith(best)) best += direction;
  }
  const choice = choices[best];
  const layout = layouts.get(best) && refine(choice.step, besideKept(resources, choice), approach, layouts.get(best));
  return layout && { ...layout, choice };
}

/** Wide launches that share blocks keep each other's frames taken, so it may take far less than the card for each. */
function planInPlace(step: Step, resources: Resources): Layout | undefined {
  for (const share of CARD_SHARES) {
    const rest = leaveInPlace(step, resources, share);
    const layout = rest && refine(rest, resources, { headroom: 0, thrifty: true });
    if (layout) return layout;
  }
  return undefined;
}

/** Decides what goes where and when. A block gets no frames for the last pieces that it is to use in place. */
export function planStep(step: Step, resources: Resources): Layout | undefined {
  const moving = refine(step, resources, { headroom: 0, thrifty: true });
  if (!moving) return planInPlace(step, resources);
  const toBeat = (1 - LEAST_GAIN) * moving.stepSeconds;
  const dropping = toBeat > sum(step.seconds, Number) ? planWithDrops(step, resources) : undefined;
  return dropping && dropping.stepSeconds < toBeat ? dropping : moving;
}
