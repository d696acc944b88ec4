// Figures for one step, from a hook's records.
import { FIRST_DONOR, HOST, type HookRecord } from '../protocol/records.js';
import { sum } from '../sum.js';
import { jobRecords } from '../trace/from-records.js';
import { findStepStarts } from '../trace/steps.js';

/** A copy between the host and a donor counts at both of its ends. */
export interface Counts {
  faults: number;
  mappingCalls: number;
  /** Dropped bytes that were made again, and the launches that were run again for that. */
  remadeBytes: number;
  reruns: number;
  bytes: { toPeer: number; fromPeer: number; toHost: number; fromHost: number };
}

export const mean = (values: readonly number[]): number => sum(values, (value) => value) / values.length;

/** NaN if any of them is, so that a figure which is missing meets no limit. */
export const median = (values: readonly number[]): number =>
  values.some(isNaN) ? NaN : values.toSorted((a, b) => a - b)[values.length >> 1];

/** What the hook did for the launches with serials in [from, to), divided by `steps`. */
export function countBetween(records: readonly HookRecord[], from: number, to: number, steps = 1): Counts {
  let [next, faults, mappingCalls, toPeer, fromPeer, toHost, fromHost] = [0, 0, 0, 0, 0, 0, 0];
  let [remadeBytes, reruns] = [0, 0];
  for (const record of records) {
    if (next >= to) break;
    if (record.type === 'launch') {
      if (record.serial >= from) faults += record.faults;
      next = record.serial + 1;
    }
    if (next < from) continue;
    if (record.type === 'mapped') mappingCalls += record.calls;
    if (record.type === 'remade') [remadeBytes, reruns] = [remadeBytes + record.bytes, reruns + record.reruns];
    if (record.type !== 'copy') continue;
    if (record.to === HOST) toHost += record.bytes;
    if (record.from === HOST) fromHost += record.bytes;
    if (record.to >= FIRST_DONOR) toPeer += record.bytes;
    if (record.from >= FIRST_DONOR) fromPeer += record.bytes;
  }
  const each = (bytes: number): number => Math.round(bytes / steps);
  return {
    faults: faults / steps,
    mappingCalls: mappingCalls / steps,
    remadeBytes: each(remadeBytes),
    reruns: reruns / steps,
    bytes: { toPeer: each(toPeer), fromPeer: each(fromPeer), toHost: each(toHost), fromHost: each(fromHost) },
  };
}

/** The counts of a run's last launches. */
export function countLast(records: readonly HookRecord[], launches: number, steps: number): Counts {
  const end = (records.findLast((record) => record.type === 'launch')?.serial ?? -1) + 1;
  return countBetween(records, end - launches, end, steps);
}

/** One period of a job: its launches' serials are in [from, to). */
export interface Step {
  from: number;
  to: number;
  ms: number;
}

/** Times a job by its period: on the GPU's clock where its launches were timed, and else on the host's. */
export function findSteps(records: readonly HookRecord[]): Step[] {
  const events = jobRecords(records);
  const firsts = findStepStarts(events).flatMap(
    (start) => events.slice(start).find((event) => event.type === 'launch') ?? [],
  );
  const onGpu = new Map(records.flatMap((record) => (record.type === 'launchTime' ? [[record.serial, record]] : [])));
  const timed = firsts.every(({ serial }) => onGpu.has(serial));
  const times = firsts.map(({ serial, atNs }) => (timed ? (onGpu.get(serial)?.startNs ?? 0) : atNs));
  return firsts
    .slice(1)
    .map((last, i) => ({ from: firsts[i].serial, to: last.serial, ms: (times[i + 1] - times[i]) / 1e6 }));
}
