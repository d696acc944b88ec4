import { expect, test } from 'vitest';
import { MiB } from '../../src/sizes.js';
import { traceOf } from '../../src/trace/from-records.js';
import { parseTrace } from '../../src/trace/read.js';
import { timelineOf } from '../../src/trace/timeline.js';
import { countSteps, peakBytes } from '../../src/trace/trace.js';
import { formatTrace } from '../../src/trace/write.js';

/** The records of a job whose every step keeps its output until the middle of the next. */
function job(sizes: number[], tuningRounds = 0, stateStep = -1) {
  const records = [1, 2].map((kernel) => ({ type: 'kernel', kernel, name: `void step<${kernel}>(int, int)` }));
  let [ids, serials] = [0, 0];
  const alloc = (bytes) => (records.push({ type: 'alloc', id: ++ids, stream: 0, bytes, offset: 0 }), ids);
  const free = (id) => records.push({ type: 'free', id, stream: 0 });
  const launch = (kernel, ...names) => {
    const serial = serials++;
    records.push({ type: 'launch', serial, stream: 0, kernel, atNs: 0, faults: 0, waited: false, names });
    records.push({ type: 'launchTime', serial, startNs: 1e6 * serial, durationNs: 1000 * kernel });
  };
  const weights = alloc(8 * MiB);
  for (let round = 0; round < tuningRounds; round++) {
    const trial = alloc(2 * MiB);
    for (const kernel of [2, 2, 1]) launch(kernel, weights, trial);
    free(trial);
  }
  let output = alloc(2 * MiB);
  for (const [step, bytes] of sizes.entries()) {
    if (step === stateStep) alloc(6 * MiB);
    const activations = alloc(bytes);
    launch(1, weights, output, activations);
    const next = alloc(2 * MiB);
    free(output);
    launch(2, activations, (output = next));
    free(activations);
  }
  return records;
}

const roundTrip = (records) => parseTrace(formatTrace(traceOf(records), 'job'), 'recorded');

test('a job whose outputs outlive their step gets a repeat section that replays, with the same peak', () => {
  const trace = roundTrip(job(Array(10).fill(16 * MiB)));
  expect(countSteps(trace.repeat)).toBe(3);
  expect(peakBytes(trace)).toBe(28 * MiB);
  const launches = trace.repeat.filter((event) => event.type === 'launch');
  expect(launches.map(({ microseconds }) => microseconds)).toEqual([1, 2, 1, 2, 1, 2]);
  expect(launches[0].kernel).toBe('void_step<1>(int,_int)');
  expect(launches[0].names).toHaveLength(3);
});

test('a job whose sizes vary keeps more of its steps', () => {
  const trace = roundTrip(job(Array.from({ length: 20 }, (_, step) => (4 + step) * MiB)));
  expect(countSteps(trace.repeat)).toBe(12);
});

test("an autotuner's long loop is not taken for the steps that follow it", () => {
  const trace = roundTrip(job(Array(10).fill(16 * MiB), 200));
  expect(peakBytes(trace)).toBe(28 * MiB);
  expect(trace.repeat.filter(({ bytes }) => bytes === 16 * MiB)).toHaveLength(3);
});

test("an optimizer's state that comes late is made in the set-up, and not on each pass", () => {
  const { setup, repeat } = roundTrip(job(Array(14).fill(16 * MiB), 0, 4));
  expect([setup, repeat].map((events) => events.filter(({ bytes }) => bytes === 6 * MiB).length)).toEqual([1, 0]);
  expect(countSteps(repeat)).toBe(3);
});

test('a job that does not repeat is kept whole, with no marks', () => {
  const trace = roundTrip(job([16 * MiB]));
  expect(trace.repeat).toEqual([]);
  expect(trace.setup).toHaveLength(8);
});

test('a timeline has a track for kernels, each direction of each link, faults and stalls', () => {
  const records = job([16 * MiB]);
  Object.assign(
    records.findLast(({ type }) => type === 'launch'),
    { faults: 1, waited: true },
  );
  for (const [from, to] of [
    [1, 0],
    [0, 1],
    [1, 2],
    [2, 0],
  ]) {
    records.push({ type: 'copyTime', from, to, bytes: MiB, startNs: 5000, durationNs: 20_000 });
  }
  const events = timelineOf({ hello: { command: 'job' }, records });
  const tracks = new Map(events.filter(({ name }) => name === 'thread_name').map(({ tid, args }) => [args.name, tid]));
  const on = (track) => events.filter(({ tid, ph }) => tid === tracks.get(track) && ph !== 'M');
  expect(on('kernels: stream 0')).toHaveLength(2);
  expect(on('stalls')).toMatchObject([{ ts: 1, dur: 999 }]);
  expect(on('faults')).toMatchObject([{ ts: 1000, ph: 'i' }]);
  for (const link of ['PCIe: host to card', 'PCIe: card to host', 'PCIe: host to donor 0', 'peer: donor 0 to card']) {
    expect(on(link)).toMatchObject([{ ts: 5, dur: 20 }]);
  }
});
