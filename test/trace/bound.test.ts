import { join } from 'node:path';
import { expect, test } from 'vitest';
import { GiB } from '../../src/sizes.js';
import { boundMs, roundTripMs } from '../../src/trace/bound.js';
import { parseTrace, readTrace } from '../../src/trace/read.js';
import { peakBytes } from '../../src/trace/trace.js';

// These figures came with these recordings of an H200, from another implementation of the bound.
test.each([
  ['resnet101', 16.1, 158, 194],
  ['vgg16', 12.1, 110, 140],
  ['vgg16-compiled', 9.3, 52, 94],
])('%s has its known peak, native time and bound', (name, peakGiB, nativeMs, expectedMs) => {
  const trace = readTrace(join(import.meta.dirname, 'version-1', `${name}.trace.gz`));
  const peak = peakBytes(trace);
  expect(peak / GiB).toBeCloseTo(peakGiB, 1);
  expect(boundMs(trace, peak / 1.5, 55e9)).toBeCloseTo(expectedMs, 0);
  expect(boundMs(trace, peak / 1.5, 375e9)).toBeCloseTo(nativeMs, 0);
});

test('what is named in every step but does not fit must be fetched', () => {
  const trace = parseTrace('alloc 0 1 1000\nalloc 0 2 1000\nmark repeat\nlaunch 0 1 a 1\nlaunch 0 2 b 1', 't');
  expect(boundMs(trace, 1000, 1e6)).toBeCloseTo(1);
  expect(boundMs(trace, 2000, 1e6)).toBeCloseTo(0.002, 5);
});

test('state that is all named before any of it is done with must come back before it can leave again', () => {
  const step = ['alloc 0 3 2000', 'launch 0 3 peak 1', 'free 0 3', 'launch 0 1 a 1', 'launch 0 2 a 1'];
  const trace = (...more) =>
    parseTrace(['alloc 0 1 1000', 'alloc 0 2 1000', 'mark repeat', ...step, ...more].join('\n'), 't');
  // With one pass over the state, the first half can leave while the second arrives.
  expect(roundTripMs(trace(), 2000, 1e6)).toBeCloseTo(3);
  expect(roundTripMs(trace('launch 0 1 b 1', 'launch 0 2 b 1'), 2000, 1e6)).toBeCloseTo(4);
});
