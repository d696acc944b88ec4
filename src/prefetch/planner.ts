import { chooseEvictions } from '../pager/evictions.js';
import { assignFrames, type Placement } from '../pager/frames.js';
import { allowForCopies } from '../pager/residency.js';
import type { Resources } from '../pager/resources.js';
import { liveBytes, type Step } from '../pager/step.js';
import { chooseTiers, type Tiers } from '../pager/tiers.js';
import { findTrips } from '../pager/trips.js';
import { sum } from '../sum.js';
import { type Schedule, scheduleMoves } from './schedule.js';

interface Packing {
  /** For each block of the step. */
  placements: Placement[];
  frames: number;
  /** The share of the room that had to be given up for the pieces to pack. */
  lostShare: number;
}

export interface Layout extends Packing, Schedule {
  tiers: Tiers;
}

interface Approach {
  /** The share of the card that is left to pieces on their way, even when it is fullest. */
  headroom: number;
  /** How far such pieces may fill it at first. */
  lingerShare: number;
}

const MAX_PACKINGS = 10;
/** Links never quite reach their rate, and a plan that counts on less leaves slack for that. */
const RATE_MARGIN = 0.8;
/** However fast the links, each direction's copies get this share of the step, so that a late one stalls nothing. */
const LEAST_COPY_SHARE = 0.25;
/** Above the first, frames never pack. The others are tried while packing has cost more than `MUCH_ROOM`. */
const LINGER_SHARES = [0.96, 0.93, 0.9];
const MUCH_ROOM = 0.04;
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
function pack(step: Step, resources: Resources, { headroom, lingerShare }: Approach): Packing | undefined {
  const { frameBytes, hostLimitBytes, donors } = resources;
  // Small allocations may yet need another frame, and would spoil the plan by taking one of its own.
  const frames = resources.frames - Number(resources.frames > 64);
  const peakBytes = liveBytes(step).reduce((most, bytes) => Math.max(most, bytes), 0);
  const leastRoom = peakBytes + 2 * frameBytes - hostLimitBytes - sum(donors, ({ leaseBytes }) => leaseBytes);
  let room = frames * frameBytes;
  for (let attempt = 0; attempt < MAX_PACKINGS; attempt++) {
    const kept = (1 - headroom) * room;
    const evictions = kept >= Math.min(peakBytes, leastRoom) && chooseEvictions(step, kept, frameBytes);
    if (!evictions) break;
    const unhurried = sum(evictions, ({ bytes }) => bytes) / (LEAST_COPY_SHARE * sum(step.seconds, Number));
    const rate = Math.min(unhurried, RATE_MARGIN * totalRate(resources, peakBytes - room));
    const absences = allowForCopies(step, evictions, lingerShare * room, rate);
    const packed = assignFrames(step, absences, frameBytes);
    if (packed.frames <= frames)
      return { ...packed, lostShare: 1 - room / Math.min(frames * frameBytes, Math.max(room, peakBytes)) };
    const excess = packed.frames - frames;
    if (attempt < 2 && excess > PACKING_WASTE * frames) lingerShare -= (1.5 * excess) / frames;
    else room = Math.min(room, peakBytes) - (excess + attempt) * frameBytes;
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

/** Decides what goes where and when. Gives up if a single launch needs more than the card can hold. */
export function planStep(step: Step, resources: Resources): Layout | undefined {
  const [lingerShare, ...lesser] = LINGER_SHARES;
  let best = layOut(step, resources, { headroom: 0, lingerShare });
  for (const share of lesser) {
    if (!best || best.lostShare <= MUCH_ROOM) break;
    const layout = layOut(step, resources, { headroom: 0, lingerShare: share });
    if (layout && layout.stepSeconds < best.stepSeconds) best = layout;
  }
  // Around a peak there is room for copies to run ahead in. A card that is always full has none, unless more leaves.
  const alwaysFull = liveBytes(step).every((bytes) => bytes > resources.frames * resources.frameBytes);
  for (const headroom of alwaysFull ? HEADROOMS : []) {
    const layout = best && layOut(step, resources, { headroom, lingerShare });
    if (!best || !layout || layout.stepSeconds >= best.stepSeconds) break;
    best = layout;
  }
  return best;
}
