// The least mean step time that any pager could reach over one link. docs/traces.md explains each limit.
import { sum } from '../sum.js';
import { countLaunches, countSteps, measuredPart, type Trace, type TraceEvent } from './trace.js';

interface Allocation {
  bytes: number;
  /** It is live for the launches with indexes in [from, to). */
  from: number;
  to: number;
}

interface Launch {
  seconds: number;
  liveBytes: number;
  named: Allocation[];
  step: number;
}

function listLaunches(events: readonly TraceEvent[]): Launch[] {
  const live = new Map<number, Allocation>();
  const launches: Launch[] = [];
  let [liveBytes, step] = [0, 0];
  for (const event of events) {
    if (event.type === 'step') {
      step++;
    } else if (event.type === 'launch') {
      const named = event.names.flatMap((id) => live.get(id) ?? []);
      launches.push({ seconds: event.microseconds / 1e6, liveBytes, named, step });
    } else if (event.type === 'alloc') {
      live.set(event.id, { bytes: event.bytes, from: launches.length, to: Infinity });
      liveBytes += event.bytes;
    } else {
      const freed = live.get(event.id);
      liveBytes -= freed?.bytes ?? 0;
      if (freed) freed.to = launches.length;
    }
  }
  return launches;
}

/** Treats memory as a fluid, and tracks the least and the most bytes that can be off the card. */
function fluidSeconds(launches: Launch[], from: number, until: number, budgetBytes: number, rate: number): number {
  let [least, most, seconds] = [0, Infinity, 0];
  launches.slice(0, until).forEach((launch, index) => {
    const ceiling = launch.liveBytes - sum(launch.named, (named) => named.bytes);
    const floor = Math.min(ceiling, Math.max(0, launch.liveBytes - budgetBytes));
    const missedBytes = Math.max(0, floor - most, least - ceiling);
    const clamp = (bytes: number): number => Math.min(ceiling, Math.max(floor, bytes));
    least = clamp(clamp(least) - launch.seconds * rate);
    most = clamp(clamp(most) + launch.seconds * rate);
    if (index >= from) seconds += launch.seconds + missedBytes / rate;
  });
  return seconds;
}

/** Each step's peak, and the next step's. */
function betweenPeaks(launches: Launch[], from: number, until: number): [number, number][] {
  const peaks = new Map<number, number>();
  for (let index = from; index < until; index++) {
    const { step, liveBytes } = launches[index];
    const peak = peaks.get(step);
    if (peak === undefined || liveBytes > launches[peak].liveBytes) peaks.set(step, index);
  }
  const starts = [...peaks.values()];
  return starts.map((peak, index) => [peak, starts[index + 1] ?? starts[0] + until - from]);
}

/** For each of the launches: of what is live at `peak` and has been named so far, the bytes beyond the budget. */
function overflowNamed(launches: Launch[], peak: number, budgetBytes: number): number[] {
  const seen = new Set<Allocation>();
  let bytes = 0;
  return launches.map(({ named }) => {
    for (const allocation of named) {
      if (!seen.has(allocation) && allocation.from <= peak && peak < allocation.to) bytes += allocation.bytes;
      seen.add(allocation);
    }
    return Math.max(0, bytes - budgetBytes);
  });
}

function steadyPass(trace: Trace) {
  const measured = measuredPart(trace);
  // The pass that counts has one before it and one after it, as in a steady state.
  const launches = listLaunches([...trace.setup, ...trace.repeat, ...trace.repeat, ...trace.repeat]);
  const until = launches.length - countLaunches(trace.repeat);
  return { launches, from: until - countLaunches(measured), until, steps: countSteps(measured) };
}

/** `rate` is the link's bytes a second in each direction. With room for everything, this is the native time. */
export function boundMs(trace: Trace, budgetBytes: number, rate: number): number {
  const { launches, from, until, steps } = steadyPass(trace);
  const fetchedBytes = sum(
    betweenPeaks(launches, from, until),
    ([peak, next]) => overflowNamed(launches.slice(peak, next), peak, budgetBytes).at(-1) ?? 0,
  );
  return (1000 * Math.max(fluidSeconds(launches, from, until, budgetBytes, rate), fetchedBytes / rate)) / steps;
}

/** The time for the fetches that must come before some launch, and then the writes that can only come after it. */
export function roundTripMs(trace: Trace, budgetBytes: number, rate: number): number {
  const { launches, from, until, steps } = steadyPass(trace);
  const bytes = sum(betweenPeaks(launches, from, until), ([peak, next]) => {
    const between = launches.slice(peak, next + 1);
    const fetched = overflowNamed(between, peak, budgetBytes);
    const written = overflowNamed(between.toReversed(), next, budgetBytes).reverse();
    return fetched.reduce((most, before, index) => Math.max(most, before + written[index]), 0);
  });
  return (1000 * bytes) / rate / steps;
}
