// Finds the steps of a finished job.
import { findPeriod, type JobEvent } from '../prefetch/period.js';
import { greatest } from '../sum.js';
import type { Trace, TraceEvent } from './trace.js';

/**
 * A loop that ends before the job has reached this share of its peak belongs to the set-up. An autotuner's loop can
 * have more launches than all the steps together.
 */
const SET_UP_SHARE = 1 / 2;

function liveBytesBefore(events: readonly JobEvent[]): number[] {
  const sizes = new Map<number, number>();
  let live = 0;
  return events.map((event) => {
    const before = live;
    if (event.type === 'alloc') sizes.set(event.id, event.bytes);
    if (event.type !== 'launch') live += (sizes.get(event.id) ?? 0) * (event.type === 'alloc' ? 1 : -1);
    return before;
  });
}

/** The last index in [from, to) at which the fewest bytes are live, since a step starts by allocating. */
function quietest(live: readonly number[], from: number, to: number): number {
  let best = from;
  for (let index = from; index < to; index++) if (live[index] <= live[best]) best = index;
  return best;
}

/** A job's ending is no part of its period, so several ends are tried. */
function longestRun(events: readonly JobEvent[], live: readonly number[]): number[] {
  let best: number[] = [];
  const leastBytes = SET_UP_SHARE * greatest(live);
  const setUpEnd = live.findIndex((bytes) => bytes >= leastBytes);
  const reach = (bounds: number[]): number => (bounds.at(-1) ?? 0) - (bounds.at(0) ?? 0);
  // As it ends it frees even its weights, which would then not count as lasting.
  const end = events.findLastIndex((event) => event.type === 'launch') + 1;
  for (let cut = 0; end - cut > 1.5 * reach(best); cut = Math.ceil(1.5 * cut + end / 200)) {
    // To the job's author a step ends with the optimizer, however small its state is.
    const bounds = findPeriod(events.slice(0, end - cut), () => 1)?.bounds ?? [];
    if (reach(bounds) > reach(best) && (bounds.at(-1) ?? 0) > setUpEnd) best = bounds;
  }
  return best;
}

/** Where the steps start, each at its quietest event, and where the last one ends. Empty if the job never repeats. */
export function findStepStarts(events: readonly JobEvent[]): number[] {
  const live = liveBytesBefore(events);
  const bounds = longestRun(events, live);
  if (bounds.length === 0) return [];
  const [from, to] = bounds.slice(-2);
  const [before, margin] = [to - quietest(live, from, to), (to - from) >> 2];
  // Where nothing comes and goes, any event is as quiet as any other.
  if (live.slice(from, to).every((bytes) => bytes === live[from])) return bounds;
  const starts: number[] = [];
  for (const bound of bounds) {
    const first = Math.max(bound - before - margin, (starts.at(-1) ?? -1) + 1);
    const end = Math.min(bound, bound - before + margin + 1);
    // Less is live in the set-up than in any step.
    if (bound >= before) starts.push(starts.length > 0 ? quietest(live, first, end) : bound - before);
  }
  return starts;
}

/** Gives a trace that has no marks one for each step that can be found in it. What follows the last counts with that. */
export function markSteps(trace: Trace): Trace {
  const events = trace.setup.filter((event) => event.type !== 'step');
  if (trace.repeat.length > 0 || events.length < trace.setup.length) return trace;
  const kernels = new Map<string, number>();
  const numberOf = (kernel: string): number => kernels.get(kernel) ?? kernels.set(kernel, kernels.size).size - 1;
  const numbered = events.map((event) =>
    event.type === 'launch' ? { ...event, kernel: numberOf(event.kernel) } : event,
  );
  const starts = new Set(findStepStarts(numbered).slice(0, -1));
  return {
    setup: events.flatMap((event, at): TraceEvent[] => (starts.has(at) ? [{ type: 'step' }, event] : [event])),
    repeat: [],
  };
}
