// Picks the periods that a plan is to learn from, and merges them.
import { greatest, sum } from '../sum.js';
import { align, type Call } from './align.js';
import type { SeenEvent, SeenLaunch } from './history.js';
import type { Period } from './period.js';

/** Where in the merged period something happened, and in which of the job's periods. */
export interface Moment {
  period: number;
  /** Its index in `Sightings.places`. */
  place: number;
}

export interface SeenAllocation extends Moment {
  type: 'alloc';
  id: number;
  bytes: number;
  offset: number;
  isLodger: boolean;
  life?: number;
  maker?: Call;
  /** The last place before its free, or -1 at the very start of a period. */
  freedAfter?: Moment;
}

export interface SeenUse extends Moment {
  type: 'launch';
  kernel: number;
  anchor: number;
  launch: SeenLaunch;
}

export type Sighting = SeenAllocation | SeenUse;

export interface Sightings {
  /** For each allocation and launch of the merged period: what the job's periods had there, the latest first. */
  places: Sighting[][];
  periods: number;
  allocations: Map<number, SeenAllocation>;
  /** The ids of the allocations that outlive the step. */
  persistent: Set<number>;
}

const MAX_PERIODS = 16;
/** Only as many periods are merged as have this many events in all, but always at least two. */
const MAX_EVENTS = 120_000;
/** The hook's follower steps over about this many optional ops in a row. */
const MAX_RARE_PLACES = 96;

/** The latest typical periods, the latest first, and the two around the one that allocated most. */
function choosePeriods(events: readonly SeenEvent[], { bounds, typical }: Period): number[] {
  const all = [...typical.keys()].filter((period) => typical[period]).reverse();
  const length = bounds[all[0] + 1] - bounds[all[0]];
  const latest = all.slice(0, Math.max(2, Math.min(MAX_PERIODS, Math.floor(MAX_EVENTS / length))));
  const allocated = all.map((period) =>
    sum(events.slice(bounds[period], bounds[period + 1]), (event) => (event.type === 'alloc' ? event.bytes : 0)),
  );
  // A marker may lie in mid-step, so one step's blocks are in two periods. The very first has the job's set-up in it.
  const most = all[allocated.indexOf(greatest(allocated.slice(0, -1)))];
  return all.filter((period) => latest.includes(period) || (Math.abs(period - most) <= 1 && period > 0));
}

function findAllocations(
  events: readonly SeenEvent[],
  lastingBefore: number,
): Pick<Sightings, 'allocations' | 'persistent'> {
  const allocations = new Map<number, SeenAllocation>();
  const persistent = new Set<number>();
  const births = new Map<number, number>();
  let launches = 0;
  events.forEach((event, index) => {
    if (event.type === 'launch') return void launches++;
    const freed = event.type === 'free' ? allocations.get(event.id) : undefined;
    if (freed) freed.life = launches - (births.get(event.id) ?? 0);
    if (event.type === 'free') return void persistent.delete(event.id);
    const { id, bytes, offset, isLodger = false } = event;
    allocations.set(id, {
      type: 'alloc',
      id,
      bytes,
      offset,
      isLodger,
      period: -1,
      place: -1,
      life: undefined,
      maker: undefined,
      freedAfter: undefined,
    });
    births.set(id, launches);
    if (index < lastingBefore) persistent.add(id);
  });
  return { allocations, persistent };
}

/**
 * Leaves out each long stretch that most periods lack. That is another phase of the job, such as an evaluation pass.
 */
function withoutExcursions(places: readonly Sighting[][], periods: number): Sighting[][] {
  const kept: Sighting[][] = [];
  let rare = 0;
  for (const seen of places) {
    if (2 * seen.length > periods && rare > MAX_RARE_PLACES) kept.length -= rare;
    rare = 2 * seen.length > periods ? 0 : rare + 1;
    kept.push(seen);
  }
  return rare > MAX_RARE_PLACES && rare < kept.length ? kept.slice(0, -rare) : kept;
}

export function mergePeriods(events: readonly SeenEvent[], found: Period): Sightings {
  const { bounds } = found;
  // An output may outlive a few steps, and an optimizer makes its state only at the end of the first.
  const { allocations, persistent } = findAllocations(events, bounds[Math.max(1, bounds.length - 5)]);
  const chosen = choosePeriods(events, found);
  /** For each free, how many of its period's sightings came before it. */
  const frees: { allocation: SeenAllocation; nth: number; count: number }[] = [];
  const periods = chosen.map((period, nth) => {
    const seen: Sighting[] = [];
    for (const event of events.slice(bounds[period], bounds[period + 1])) {
      if (event.type === 'launch') {
        const anchor = event.names.find((id) => persistent.has(id)) ?? 0;
        const use: SeenUse = { type: 'launch', kernel: event.kernel, anchor, launch: event, period, place: -1 };
        for (const made of event.names.map((id) => allocations.get(id)))
          if (made?.period === period) made.maker ??= use;
        seen.push(use);
        continue;
      }
      const allocation = allocations.get(event.id);
      if (allocation && event.type === 'free') frees.push({ allocation, nth, count: seen.length });
      if (allocation && event.type === 'alloc' && !persistent.has(event.id))
        seen.push(Object.assign(allocation, { period }));
    }
    return seen;
  });
  // What only the job's first period has is set-up, such as the making of an optimizer's state.
  const places = withoutExcursions(align(periods), periods.length).filter(([latest]) => latest.period > 0);
  places.forEach((sightings, place) => sightings.forEach((sighting) => (sighting.place = place)));
  const reached = periods.map((seen) => {
    let latest = -1;
    return [latest, ...seen.map(({ place }) => (latest = Math.max(latest, place)))];
  });
  for (const { allocation, nth, count } of frees)
    allocation.freedAfter = { period: chosen[nth], place: reached[nth][count] };
  return { places, periods: chosen.length, allocations, persistent };
}
