// Writes a recording in the JSON trace format that Perfetto (ui.perfetto.dev) opens.
import { CARD, FIRST_DONOR, HOST, type LaunchRecord, type Place } from '../protocol/records.js';
import { formatSize } from '../sizes.js';
import { writeWhole } from './output.js';
import type { Recording } from './recording.js';

/** Something on a track. Without a duration it is an instant. */
interface Slice {
  track: string;
  name: string;
  startNs: number;
  durationNs?: number;
  args?: Record<string, number>;
}

const MAX_NAME_LENGTH = 120;

const placeName = (place: Place): string =>
  place === CARD ? 'card' : place === HOST ? 'host' : `donor ${place - FIRST_DONOR}`;

/** Each direction of a link is a track. */
const linkTrack = (from: Place, to: Place): string =>
  `${from === HOST || to === HOST ? 'PCIe' : 'peer'}: ${placeName(from)} to ${placeName(to)}`;

function copySlices({ records }: Recording): Slice[] {
  return records.flatMap((record) => {
    if (record.type !== 'copyTime') return [];
    const { from, to, bytes, startNs, durationNs } = record;
    return [{ track: linkTrack(from, to), name: formatSize(bytes), startNs, durationNs, args: { bytes } }];
  });
}

const remakeSlices = ({ records }: Recording): Slice[] =>
  records.flatMap((record) => (record.type === 'remakeTime' ? [{ ...record, track: 'remaking', name: 'remake' }] : []));

/** A stall is the time that the GPU ran nothing, before a launch that had to wait for memory. */
function launchSlices({ records }: Recording): Slice[] {
  const kernels = new Map<number, string>();
  const launches = new Map<number, LaunchRecord>();
  for (const record of records) {
    if (record.type === 'kernel') kernels.set(record.kernel, record.name.slice(0, MAX_NAME_LENGTH));
    if (record.type === 'launch') launches.set(record.serial, record);
  }
  const times = records
    .filter((record) => record.type === 'launchTime' || record.type === 'remakeTime')
    .sort((a, b) => a.startNs - b.startNs);
  const slices: Slice[] = [];
  let busyUntil = times.at(0)?.startNs ?? 0;
  for (const time of times) {
    const { startNs, durationNs } = time;
    const launch = time.type === 'launchTime' ? launches.get(time.serial) : undefined;
    const idleSince = busyUntil;
    busyUntil = Math.max(busyUntil, startNs + durationNs);
    if (!launch) continue;
    const { serial } = launch;
    const name = kernels.get(launch.kernel) ?? 'kernel';
    slices.push({ track: `kernels: stream ${launch.stream}`, name, startNs, durationNs, args: { serial } });
    if (launch.faults > 0) slices.push({ track: 'faults', name: 'fault', startNs, args: { blocks: launch.faults } });
    if ((launch.waited || launch.faults > 0) && startNs > idleSince) {
      slices.push({ track: 'stalls', name: 'stall', startNs: idleSince, durationNs: startNs - idleSince });
    }
  }
  return slices;
}

export function timelineOf(recording: Recording): object[] {
  const slices = [launchSlices, copySlices, remakeSlices]
    .flatMap((slicesOf) => slicesOf(recording))
    .sort((a, b) => a.startNs - b.startNs);
  const tracks = [...new Set(slices.map(({ track }) => track))].sort();
  const busyUntil = tracks.map(() => 0);
  const events = slices.map(({ track, name, startNs, durationNs, args }) => {
    const index = tracks.indexOf(track);
    const common = { pid: 1, tid: index + 2, name, args };
    if (durationNs === undefined) return { ...common, ph: 'i', s: 't', ts: startNs / 1000 };
    // Perfetto drops a slice that overlaps the last one, and events are only good to a microsecond.
    const start = Math.max(startNs, busyUntil[index]);
    busyUntil[index] = Math.max(start, startNs + durationNs);
    return { ...common, ph: 'X', ts: start / 1000, dur: (busyUntil[index] - start) / 1000 };
  });
  return [
    { ph: 'M', pid: 1, name: 'process_name', args: { name: recording.hello.command } },
    ...tracks.map((name, index) => ({ ph: 'M', pid: 1, tid: index + 2, name: 'thread_name', args: { name } })),
    ...events,
  ];
}

export function writeTimeline(file: string, recording: Recording): void {
  writeWhole(file, JSON.stringify({ traceEvents: timelineOf(recording) }));
}
