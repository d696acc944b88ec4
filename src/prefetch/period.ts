// Nobody tells huvm where a step starts, so it finds the period in what the job does.
import { MIN_BLOCK_BYTES } from '../sizes.js';

/** What a job did. A hook's records fit this shape. */
export type JobEvent =
  | { type: 'alloc'; id: number; bytes: number }
  | { type: 'free'; id: number }
  | { type: 'launch'; kernel: number; names: readonly number[] };

/** A repetition that lasts to the end of the events. */
export interface Period {
  /** Indexes of the events between periods, ascending. There are at least three. */
  bounds: number[];
  /** Whether sizes and kernels repeat too, or only the order of allocations and frees. */
  exact: boolean;
}

/** A longer period would make a plan that takes too long to compute and to map. */
const MAX_PERIOD_TOKENS = 200_000;

/** A way to look at events: two that get the same token count as the same. Events that get none are passed over. */
interface View {
  exact: boolean;
  token(event: JobEvent, freeDistance: number): number | undefined;
}

const mix = (hash: number, value: number): number => (Math.imul(hash ^ value, 0x9e3779b1) ^ (hash >>> 15)) | 0;

/** Best first. The second is for one kernel that takes turns among buffers, the third for sizes that change. */
function views(events: readonly JobEvent[]): View[] {
  const lasting = new Set<number>();
  events.forEach((event, index) => {
    if (event.type === 'alloc' && index < events.length / 2) lasting.add(event.id);
    if (event.type === 'free') lasting.delete(event.id);
  });
  const sized = (event: JobEvent, distance: number): number =>
    event.type === 'launch' ? mix(1, event.kernel) : event.type === 'alloc' ? mix(2, event.bytes) : mix(3, distance);
  const named = (event: JobEvent, distance: number): number =>
    (event.type === 'launch' ? event.names : []).reduce(
      (hash, id) => (lasting.has(id) ? mix(hash, id) : hash),
      sized(event, distance),
    );
  return [
    { exact: true, token: sized },
    { exact: true, token: named },
    { exact: false, token: (event, distance) => (event.type === 'launch' ? undefined : distance) },
  ];
}

/** For each free, how many allocations ago its own was made, counting that one; 0 for other events. */
function freeDistances(events: readonly JobEvent[]): Int32Array {
  const ordinals = new Map<number, number>();
  let count = 0;
  return Int32Array.from(events, (event) => {
    if (event.type === 'alloc') ordinals.set(event.id, count++);
    return event.type === 'free' ? count - (ordinals.get(event.id) ?? -1) : 0;
  });
}

/** The shortest of the periods that repeat furthest from the tokens' start, by the Z algorithm. */
function longestRepeat(tokens: readonly number[]): { length: number; repeats: number } | undefined {
  const matches = new Int32Array(Math.min(tokens.length >> 1, MAX_PERIOD_TOKENS) + 1);
  let best = 0;
  for (let shift = 1, left = 0, right = 0; shift < matches.length; shift++) {
    let match = shift < right ? Math.min(right - shift, matches[shift - left]) : 0;
    while (shift + match < tokens.length && tokens[match] === tokens[shift + match]) match++;
    matches[shift] = match;
    if (shift + match > right) [left, right] = [shift, shift + match];
    if (match >= shift && shift + match > best + matches[best]) best = shift;
  }
  return best > 0 ? { length: best, repeats: 1 + Math.floor(matches[best] / best) } : undefined;
}

/** A model's layers repeat too. Unlike steps they pile up blocks, or name different weights each time. */
function isSteady(events: readonly JobEvent[], bounds: readonly number[]): boolean {
  const [beforeLast, last] = bounds.slice(-3);
  const blocks = new Set<number>();
  /** The allocations that outlive the last two periods, with how many periods name each, and the latest that does. */
  const old = new Map<number, { periods: number; latest: number }>();
  let [growth, period] = [0, -1];
  events.forEach((event, index) => {
    if (index === bounds[period + 1]) period++;
    if (event.type === 'alloc') {
      if (event.bytes >= MIN_BLOCK_BYTES) blocks.add(event.id);
      if (index < beforeLast) old.set(event.id, { periods: 0, latest: -1 });
      if (index >= last && event.bytes >= MIN_BLOCK_BYTES) growth++;
    } else if (event.type === 'free') {
      old.delete(event.id);
      if (blocks.delete(event.id) && index >= last) growth--;
    } else if (period < bounds.length - 1) {
      for (const id of event.names) {
        const named = old.get(id);
        if (named && named.latest < period) [named.periods, named.latest] = [named.periods + 1, period];
      }
    }
  });
  const named = [...old.values()].filter(({ periods }) => periods > 0);
  const always = named.filter(({ periods }) => periods >= 0.9 * (bounds.length - 1));
  return growth === 0 && always.length >= 0.75 * named.length;
}

/** Finds the period that the events end in, once they hold two whole ones. */
export function findPeriod(events: readonly JobEvent[]): Period | undefined {
  const distances = freeDistances(events);
  const periods: Period[] = [];
  const reach = ({ bounds }: Period): number => events.length - bounds[0];
  for (const view of views(events)) {
    const [tokens, indexes]: number[][] = [[], []];
    for (let index = events.length - 1; index >= 0; index--) {
      const token = view.token(events[index], distances[index]);
      if (token === undefined) continue;
      tokens.push(token);
      indexes.push(index);
    }
    const repeat = longestRepeat(tokens);
    if (!repeat) continue;
    // Each bound comes right after a token, so that the events passed over fall to the same side every time.
    const bounds = Array.from({ length: repeat.repeats + 1 }, (_, n) => (indexes[n * repeat.length] ?? -1) + 1);
    if (isSteady(events, bounds.reverse())) periods.push({ bounds, exact: view.exact });
    if (periods.length > 0 && reach(periods[0]) >= events.length / 2) break;
  }
  // An earlier view makes a better plan, but a short match inside a long one is a coincidence.
  const furthest = Math.max(...periods.map(reach));
  return periods.find((period) => reach(period) >= furthest / 2);
}

/** The index in [from, to) before which the fewest bytes are live; the last such, since a step starts by allocating. */
export function quietestEvent(events: readonly JobEvent[], from: number, to: number): number {
  const sizes = new Map<number, number>();
  let [live, least, quietest] = [0, Infinity, from];
  for (let index = 0; index < to; index++) {
    const event = events[index];
    if (index >= from && live <= least) [least, quietest] = [live, index];
    if (event.type === 'alloc') sizes.set(event.id, event.bytes);
    if (event.type !== 'launch') live += (sizes.get(event.id) ?? 0) * (event.type === 'alloc' ? 1 : -1);
  }
  return quietest;
}

/**
 * Where the periods of a finished job start, each at its quietest event, with the end of the last one as the last
 * index. Empty if the job never repeats. A job's ending is no part of its period, so several ends are tried.
 */
export function findStepStarts(events: readonly JobEvent[]): number[] {
  let best: number[] = [];
  const reach = (bounds: number[]): number => (bounds.at(-1) ?? 0) - (bounds.at(0) ?? 0);
  for (let cut = 0; events.length - cut > reach(best); cut = Math.ceil(1.5 * cut + events.length / 200)) {
    const bounds = findPeriod(events.slice(0, events.length - cut))?.bounds ?? [];
    if (reach(bounds) > reach(best)) best = bounds;
  }
  if (best.length === 0) return [];
  // Launches may differ between periods, so a position is counted in the other events where there are any.
  const [from, to] = best.slice(-2);
  const counted = events.slice(from, to).some((event) => event.type !== 'launch');
  const counts = (index: number): boolean => !counted || events[index].type !== 'launch';
  let position = 0;
  for (let index = quietestEvent(events, from, to) - 1; index >= from; index--) position += Number(counts(index));
  return best.flatMap((bound) => {
    let index = bound;
    for (let left = position; left > 0; index++) {
      if (index === events.length) return [];
      left -= Number(counts(index));
    }
    return [index];
  });
}
