// The least mean step time that any pager could reach over one link. docs/traces.md explains the two limits.
import { sum } from '../sum.js';
import { countLaunches, countSteps, measuredPart, type Trace, type TraceEvent } from './trace.js';

interface Allocation {
  bytes: number;
  /** The index of the first launch that it is live for. */
  from: number;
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
      live.set(event.id, { bytes: event.bytes, from: launches.length });
      liveBytes += event.bytes;
    } else {
      liveBytes -= live.get(event.id)?.bytes ?? 0;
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

/** Of what is live at a step's peak and named before the next peak, all but the budget must be fetched. */
function fetchedBytes(launches: Launch[], from: number, until: number, budgetBytes: number): number {
  const peaks = new Map<number, number>();
  for (let index = from; index < until; index++) {
    const { step, liveBytes } = launches[index];
    const peak = peaks.get(step);
    if (peak === undefined || liveBytes > launches[peak].liveBytes) peaks.set(step, index);
  }
  const starts = [...peaks.values()];
  const ends = [...starts.slice(1), starts[0] + until - from];
  return sum([...starts.entries()], ([index, peak]) => {
    const named = new Set(launches.slice(peak, ends[index]).flatMap((launch) => launch.named));
    return Math.max(0, sum([...named], ({ from, bytes }) => (from <= peak ? bytes : 0)) - budgetBytes);
  });
}

/** `rate` is the link's bytes a second in each direction. With room for everything, this is the native time. */
export function boundMs(trace: Trace, budgetBytes: number, rate: number): number {
  const measured = measuredPart(trace);
  // The pass that counts has one before it and one after it, as in a steady state.
  const launches = listLaunches([...trace.setup, ...trace.repeat, ...trace.repeat, ...trace.repeat]);
  const until = launches.length - countLaunches(trace.repeat);
  const from = until - countLaunches(measured);
  const seconds = Math.max(
    fluidSeconds(launches, from, until, budgetBytes, rate),
    fetchedBytes(launches, from, until, budgetBytes) / rate,
  );
  return (1000 * seconds) / countSteps(measured);
}
