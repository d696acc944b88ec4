import { chooseEvictions } from '../pager/evictions.js';
import { assignFrames, type Placement } from '../pager/frames.js';
import { allowForCopies } from '../pager/residency.js';
import type { Resources } from '../pager/resources.js';
import { liveBytes, type Step } from '../pager/step.js';
import { chooseTiers, type Tiers } from '../pager/tiers.js';
import { findTrips } from '../pager/trips.js';
import { sum } from '../sum.js';
import { type Schedule, scheduleMoves } from './schedule.js';

export interface Layout extends Schedule {
  /** For each block of the step. */
  placements: Placement[];
  frames: number;
  tiers: Tiers;
}

const MAX_PACKINGS = 10;
/** Links never quite reach their rate, and a plan that counts on less leaves slack for that. */
const RATE_MARGIN = 0.8;
/** However fast the links, each direction's copies get this share of the step, so that a late one stalls nothing. */
const LEAST_COPY_SHARE = 0.25;
/** Pieces on their way may fill the card this far at first. Any further, and the frames never pack. */
const FIRST_LINGER_SHARE = 0.96;
/** An excess of frames up to this share is the packing's own waste. More comes from pieces that linger. */
const PACKING_WASTE = 0.02;
const HEADROOMS = [1 / 16, 1 / 8, 3 / 16, 1 / 4];

/** The rate of all links together, given how the overflow will be shared among them. */
function totalRate({ hostRate, donors }: Resources, overflowBytes: number): number {
  const lending = donors.filter(({ leaseBytes }) => leaseBytes > 0);
  const toHost = 1 - sum(lending, ({ leaseBytes }) => leaseBytes) / Math.max(overflowBytes, 1);
  const peerRate = Math.max(hostRate, ...lending.map(({ rate }) => rate));
  return toHost > 0 ? Math.min(peerRate, (hostRate + sum(lending, (donor) => donor.hostRate)) / toHost) : peerRate;
}

/** Frames never fill to the last byte, so this plans for less and less room until the pieces pack. */
function pack(
  step: Step,
  resources: Resources,
  headroom: number,
): { placements: Placement[]; frames: number } | undefined {
  const { frameBytes, hostLimitBytes, donors } = resources;
  // Small allocations may yet need another frame, and would spoil the plan by taking one of its own.
  const frames = resources.frames - Number(resources.frames > 64);
  const peakBytes = liveBytes(step).reduce((most, bytes) => Math.max(most, bytes), 0);
  const leastRoom = peakBytes + 2 * frameBytes - hostLimitBytes - sum(donors, ({ leaseBytes }) => leaseBytes);
  let [room, lingerShare] = [frames * frameBytes, FIRST_LINGER_SHARE];
  for (let attempt = 0; attempt < MAX_PACKINGS; attempt++) {
    const kept = (1 - headroom) * room;
    const evictions = kept >= Math.min(peakBytes, leastRoom) && chooseEvictions(step, kept, frameBytes);
    if (!evictions) break;
    const unhurried = sum(evictions, ({ bytes }) => bytes) / (LEAST_COPY_SHARE * sum(step.seconds, Number));
    const rate = Math.min(unhurried, RATE_MARGIN * totalRate(resources, peakBytes - room));
    const absences = allowForCopies(step, evictions, lingerShare * room, rate);
    const packed = assignFrames(step, absences, frameBytes);
    if (packed.frames <= frames) return packed;
    const excess = packed.frames - frames;
    if (attempt < 2 && excess > PACKING_WASTE * frames) lingerShare -= (1.5 * excess) / frames;
    else room = Math.min(room, peakBytes) - (excess + attempt) * frameBytes;
  }
  return undefined;
}

/** `headroom` is the share of the card that is left to pieces on their way, even when it is fullest. */
function layOut(step: Step, resources: Resources, headroom: number): Layout | undefined {
  const packed = pack(step, resources, headroom);
  if (!packed) return undefined;
  const trips = findTrips(step, packed.placements, resources.frameBytes);
  const tiers = chooseTiers(trips.trips, resources, step.seconds);
  return { ...packed, tiers, ...scheduleMoves(step.seconds, trips, tiers, resources) };
}

/** Decides what goes where and when. Gives up if a single launch needs more than the card can hold. */
export function planStep(step: Step, resources: Resources): Layout | undefined {
  let best = layOut(step, resources, 0);
  // Around a peak there is room for copies to run ahead in. A card that is always full has none, unless more leaves.
  const alwaysFull = liveBytes(step).every((bytes) => bytes > resources.frames * resources.frameBytes);
  for (const headroom of alwaysFull ? HEADROOMS : []) {
    const layout = best && layOut(step, resources, headroom);
    if (!best || !layout || layout.stepSeconds >= best.stepSeconds) break;
    best = layout;
  }
  return best;
}
