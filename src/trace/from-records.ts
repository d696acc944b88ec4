// Turns what a hook recorded into a trace, with the marks that the job's period gives.
import type { HookRecord } from '../protocol/records.js';
import { MIN_BLOCK_BYTES } from '../sizes.js';
import { findStepStarts } from './steps.js';
import type { Trace, TraceEvent } from './trace.js';

export type JobRecord = Extract<HookRecord, { type: 'alloc' | 'free' | 'launch' }>;

/** The periods that stay in the set-up, since first steps are slow. */
const EARLY_PERIODS = 2;
/** A job that still gains lasting blocks after this many periods is taken to do so for ever. */
const MAX_GROWING_PERIODS = 16;
/** The periods in the repeat section: more where they differ in their sizes. */
const EQUAL_PERIODS = 3;
const VARIED_PERIODS = 12;
/** It has fewer if they are long, so that a replay stays short. */
const MAX_REPEAT_EVENTS = 80_000;

/**
 * What the job itself did, without what the hook did about it. A trace has no lodgers, so their segments stand for
 * them, and a launch that names one cannot be run again.
 */
export function jobRecords(records: readonly HookRecord[]): JobRecord[] {
  const segments = new Map<number, number>();
  const toAllocations = (ids: number[]): number[] =>
    [...new Set(ids.map((id) => segments.get(id) ?? id))].sort((a, b) => a - b);
  return records.flatMap((record): JobRecord[] => {
    if (record.type === 'lodged') segments.set(record.id, record.segment);
    if (record.type !== 'launch') return record.type === 'alloc' || record.type === 'free' ? [record] : [];
    if (!record.names.some((id) => segments.has(id))) return [record];
    return [{ ...record, names: toAllocations(record.names), writes: toAllocations(record.writes), repeatable: false }];
  });
}

function toEvents(records: readonly HookRecord[]): TraceEvent[] {
  const kernels = new Map<number, string>();
  const durations = new Map<number, number>();
  for (const record of records) {
    if (record.type === 'kernel') kernels.set(record.kernel, record.name);
    if (record.type === 'launchTime') durations.set(record.serial, record.durationNs / 1000);
  }
  return jobRecords(records).map((record): TraceEvent => {
    if (record.type !== 'launch') return record;
    const { stream, names, writes, repeatable, serial } = record;
    const kernel = kernels.get(record.kernel) ?? `kernel${record.kernel}`;
    return { type: 'launch', stream, names, kernel, microseconds: durations.get(serial) ?? 0, writes, repeatable };
  });
}

/**
 * Outputs and gradients outlive their step, but a repeat section must free just what it allocates. So whatever would
 * cross its edge is freed there, and allocated afresh on the other side. The live bytes stay as they were.
 */
function closeSection(setup: TraceEvent[], repeat: TraceEvent[]): Trace {
  const allocsOf = (events: TraceEvent[]) => events.filter((event) => event.type === 'alloc');
  const freed = new Set(repeat.flatMap((event) => (event.type === 'free' ? [event.id] : [])));
  const entering = allocsOf(setup).filter(({ id }) => freed.has(id));
  const leaving = allocsOf(repeat).filter(({ id }) => !freed.has(id));
  const free = ({ stream, id }: { stream: number; id: number }): TraceEvent => ({ type: 'free', stream, id });

  const lastId = allocsOf([...setup, ...repeat]).at(-1)?.id ?? 0;
  const fresh = new Map(entering.map(({ id }, index) => [id, lastId + 1 + index]));
  const rename = (id: number): number => fresh.get(id) ?? id;
  const closed = [repeat[0], ...entering, ...repeat.slice(1), ...leaving.map(free)].map((event): TraceEvent => {
    if (event.type === 'step') return event;
    if (event.type !== 'launch') return { ...event, id: rename(event.id) };
    return { ...event, names: event.names.map(rename), writes: event.writes?.map(rename) };
  });
  return { setup: [...setup, ...entering.map(free)], repeat: closed };
}

/**
 * How many periods pass until the job has all of its lasting blocks. A loss scaler skips the first updates, so an
 * optimizer's state can come late. In a repeat section it would be made anew on each pass.
 */
function countGrowingPeriods(periods: readonly TraceEvent[][]): number {
  const freed = new Set(periods.flat().flatMap((event) => (event.type === 'free' ? [event.id] : [])));
  const lasts = (event: TraceEvent): boolean =>
    event.type === 'alloc' && event.bytes >= MIN_BLOCK_BYTES && !freed.has(event.id);
  // The outputs of the last periods have had no time to be freed.
  const judged = periods.slice(0, -EQUAL_PERIODS).slice(0, MAX_GROWING_PERIODS);
  return 1 + judged.findLastIndex((period) => period.some(lasts));
}

/** A job that repeats is cut short after its repeat section. One that does not gets no marks. */
export function traceOf(records: readonly HookRecord[]): Trace {
  const events = toEvents(records);
  const starts = findStepStarts(jobRecords(records));
  const periods = starts.slice(1).map((end, index) => events.slice(starts[index], end));
  if (periods.length === 0) return { setup: events, repeat: [] };

  const allocated = (period: TraceEvent[]): number =>
    period.reduce((bytes, event) => bytes + (event.type === 'alloc' ? event.bytes : 0), 0);
  const growing = countGrowingPeriods(periods);
  const varied = new Set(periods.slice(Math.max(growing, EARLY_PERIODS)).map(allocated)).size > 1;
  const most = Math.max(1, Math.floor(MAX_REPEAT_EVENTS / periods[periods.length - 1].length));
  const count = Math.min(most, varied ? VARIED_PERIODS : EQUAL_PERIODS);
  const first = Math.max(growing, Math.min(EARLY_PERIODS, periods.length - count));
  const marked = (from: number, to: number): TraceEvent[] =>
    periods.slice(from, to).flatMap((period): TraceEvent[] => [{ type: 'step' }, ...period]);
  const repeat = marked(first, first + count);
  if (!repeat.some((event) => event.type === 'launch')) return { setup: events, repeat: [] };
  return closeSection([...events.slice(0, starts[0]), ...marked(0, first)], repeat);
}
