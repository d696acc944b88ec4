// Nobody tells huvm where a step starts, so it finds the period in what the job does. Sizes, kernels and the number of
// allocations may differ from step to step. What repeats is the way in which launches name the long-lived allocations.
import { MIN_BLOCK_BYTES } from '../sizes.js';
import { greatest, smallest, sum } from '../sum.js';

/** What a job did. A hook's records fit this shape. */
export type JobEvent =
  | { type: 'alloc'; id: number; bytes: number }
  | { type: 'free'; id: number }
  | { type: 'launch'; kernel: number; names: readonly number[] };

/** A repetition that lasts to the end of the events. */
export interface Period {
  /** Indexes of the events that start a period, ascending. There are at least three, and the last only ends one. */
  bounds: number[];
  /** For each period, whether it is like the last one. One with a long evaluation pass in it is not. */
  typical: boolean[];
}

/** How much a long-lived allocation matters. A period must name nearly all that matters. */
export type Weight = (bytes: number) => number;

/** A longer period would make a plan that takes too long to compute and to map. */
const MAX_PERIOD_LAUNCHES = 100_000;
/** A marker may come this often in one period. */
const MAX_STRIDE = 4;
/** Markers whose lengths are within this factor of each other are taken to mark the same period. */
const SAME_LENGTH = 1.3;
/** Two periods are alike if they have this share of their launches in common. */
const LEAST_COMMON = 0.6;
/** A phase that has lasted this many periods is worth a plan, whatever the job did before it. */
const LONG_PHASE = 24;

const mix = (hash: number, value: number): number => (Math.imul(hash ^ value, 0x9e3779b1) ^ (hash >>> 15)) | 0;
const areAlike = (a: number, b: number): boolean => Math.min(a, b) >= LEAST_COMMON * Math.max(a, b);

/** What the search needs to know of the job's launches. A time is an index into these lists. */
class Launches {
  /**
   * For each launch: its index among the events, and a token. That is a hash of the lasting allocations that it names,
   * or else of its kernel.
   */
  readonly indexes: number[] = [];
  readonly tokens: number[] = [];
  /**
   * At each launch: the bytes of the allocations that do not last, and the least that those came to since the launch
   * before.
   */
  readonly passingBytes: number[] = [];
  readonly leastPassingBytes: number[] = [];
  /** Before each launch: how many blocks that do not last are live, and how many have been made. */
  readonly liveBlocks: number[] = [];
  readonly madeBlocks: number[] = [];
  /**
   * The bytes of each lasting allocation, by id. Those were made in the first half of the events, and are still live.
   */
  readonly lasting = new Map<number, number>();

  constructor(
    private readonly events: readonly JobEvent[],
    private readonly weigh: Weight,
  ) {
    events.forEach((event, index) => {
      if (event.type === 'alloc' && index < events.length / 2) this.lasting.set(event.id, event.bytes);
      if (event.type === 'free') this.lasting.delete(event.id);
    });
    const sizes = new Map<number, number>();
    let before = [0, 0];
    let [passingBytes, leastPassingBytes, liveBlocks, madeBlocks] = [0, 0, 0, 0];
    events.forEach((event, index) => {
      if (event.type === 'launch') {
        this.indexes.push(index);
        const named = event.names.reduce((hash, id) => (this.lasting.has(id) ? mix(hash, id + 1) : hash), 0);
        // Two tokens are equal only after the same two others, or a random order would pass for a repetition.
        this.tokens.push(named === 0 ? mix(-1, event.kernel) : before.reduce(mix, named));
        if (named !== 0) before = [before[1], named];
        this.passingBytes.push(passingBytes);
        this.leastPassingBytes.push(leastPassingBytes);
        leastPassingBytes = passingBytes;
        this.liveBlocks.push(liveBlocks);
        this.madeBlocks.push(madeBlocks);
        return;
      }
      if (this.lasting.has(event.id)) return;
      const [sign, bytes] = event.type === 'alloc' ? [1, event.bytes] : [-1, sizes.get(event.id) ?? 0];
      if (sign > 0) sizes.set(event.id, bytes);
      else sizes.delete(event.id);
      passingBytes += sign * bytes;
      leastPassingBytes = Math.min(leastPassingBytes, passingBytes);
      if (bytes >= MIN_BLOCK_BYTES) [liveBlocks, madeBlocks] = [liveBlocks + sign, madeBlocks + Math.max(sign, 0)];
    });
  }

  /** The lasting allocations that the launches from `from` up to `to` name. */
  named(from: number, to: number): Set<number> {
    const ids = new Set<number>();
    for (const index of this.indexes.slice(from, to)) {
      const event = this.events[index];
      if (event.type === 'launch') for (const id of event.names) if (this.lasting.has(id)) ids.add(id);
    }
    return ids;
  }

  weightOf(ids: readonly number[]): number {
    return sum(ids, (id) => this.weigh(this.lasting.get(id) ?? 0));
  }

  areAlike([from, to]: readonly number[], [otherFrom, otherTo]: readonly number[]): boolean {
    const unmatched = new Map<number, number>();
    for (const token of this.tokens.slice(from, to)) unmatched.set(token, (unmatched.get(token) ?? 0) + 1);
    const common = sum(this.tokens.slice(otherFrom, otherTo), (token) => {
      const left = unmatched.get(token) ?? 0;
      unmatched.set(token, left - 1);
      return Number(left > 0);
    });
    return common >= LEAST_COMMON * Math.max(to - from, otherTo - otherFrom);
  }
}

/** A marker is two tokens in a row, which come at even intervals. Every `stride`th time, it starts a period. */
interface Marker {
  times: number[];
  stride: number;
  length: number;
  /** For how many launches it has kept its pace, less its wobbles. */
  steadiness: number;
}

/** The steadiest marker of each length, shortest first. */
function findMarkers({ tokens }: Launches): Marker[] {
  const timesOf = new Map<number, number[]>();
  for (let time = 1; time < tokens.length; time++) {
    const pair = mix(mix(2, tokens[time - 1]), tokens[time]);
    const times = timesOf.get(pair);
    if (times) times.push(time);
    else timesOf.set(pair, [time]);
  }
  const markers: Marker[] = [];
  for (const times of timesOf.values()) {
    const last = times.length - 1;
    for (let stride = 1; stride <= Math.min(MAX_STRIDE, last / 2); stride++) {
      const gapBefore = (nth: number): number => times[nth] - times[nth - stride];
      const length = gapBefore(last);
      const isCurrent = LEAST_COMMON * (tokens.length - times[last]) <= length;
      if (!isCurrent || length > MAX_PERIOD_LAUNCHES || !areAlike(length, gapBefore(last - stride))) continue;
      let steadiness = 0;
      for (let nth = last; nth >= stride; nth -= stride)
        steadiness += Math.max(0, length - 4 * Math.abs(gapBefore(nth) - length));
      markers.push({ times, stride, length, steadiness: steadiness / stride });
    }
  }
  const best: Marker[] = [];
  let shortest = 0;
  for (const marker of markers.sort((a, b) => a.length - b.length)) {
    if (marker.length > SAME_LENGTH * shortest) [shortest, best[best.length]] = [marker.length, marker];
    if (marker.steadiness > best[best.length - 1].steadiness) best[best.length - 1] = marker;
  }
  return best;
}

/**
 * Whether the two periods between these times look like steps. A model's layers repeat too, but they pile up blocks, or
 * name different weights each time.
 */
function endsInTwoSteps(launches: Launches, [first, second, end]: readonly number[]): boolean {
  const { liveBlocks, madeBlocks } = launches;
  if (Math.abs(liveBlocks[end] - liveBlocks[first]) > (madeBlocks[end] - madeBlocks[first]) / 10) return false;
  const [earlier, later] = [launches.named(first, second), launches.named(second, end)];
  const both = launches.weightOf([...later].filter((id) => earlier.has(id)));
  return (
    both >= 0.9 * launches.weightOf([...new Set([...earlier, ...later])]) &&
    launches.areAlike([first, second], [second, end])
  );
}

/** False for a part of a step, such as one batch of several whose gradients add up, or one token of a rollout. */
function isWholeStep(launches: Launches, periods: readonly number[][]): boolean {
  const counts = new Map<number, number>();
  for (const [from, to] of periods)
    for (const id of launches.named(from, to)) counts.set(id, (counts.get(id) ?? 0) + 1);
  const namedIn = (least: number): number =>
    launches.weightOf([...counts.keys()].filter((id) => (counts.get(id) ?? 0) >= least));
  if (namedIn(0.6 * periods.length) < 0.9 * namedIn(periods.length > 4 ? 1 : 2)) return false;

  // Between whole steps, about the same is live each time.
  const floors = periods.map(([from, to]) => smallest(launches.leastPassingBytes.slice(from, to)));
  floors.sort((a, b) => a - b);
  const passing = greatest(launches.passingBytes.slice(periods[0][0]));
  const peak = Math.max(passing, sum([...launches.lasting.values()], Number));
  const outliers = Math.floor(floors.length / 8);
  return floors[floors.length - 1 - outliers] - floors[outliers] <= peak / 8;
}

/** Finds the period that the events end in, once they hold two whole ones. */
export function findPeriod(events: readonly JobEvent[], weigh: Weight = Number): Period | undefined {
  const launches = new Launches(events, weigh);
  let phase: Period | undefined;
  for (const { times, stride } of findMarkers(launches)) {
    const starts = times.filter((_, nth) => (times.length - 1 - nth) % stride === 0);
    if (!endsInTwoSteps(launches, starts.slice(-3))) continue;
    const periods = starts.slice(1).map((to, nth) => [starts[nth], to]);
    const typical = periods.map((period) => launches.areAlike(period, starts.slice(-2)));
    const found = { bounds: starts.map((time) => launches.indexes[time]), typical };
    if (isWholeStep(launches, periods)) return found;
    if (typical.length - 1 - typical.lastIndexOf(false) >= LONG_PHASE) phase ??= found;
  }
  return phase;
}
