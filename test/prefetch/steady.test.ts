// What plans achieve, with the real hook and daemon, on the emulated clock.
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { mean } from '../../src/bench/measure.js';
import { findTrace } from '../../src/bench/traces.js';
import { GiB, MiB } from '../../src/sizes.js';
import { boundMs } from '../../src/trace/bound.js';
import { readTrace } from '../../src/trace/read.js';
import { peakBytes } from '../../src/trace/trace.js';
import { replayPaged, scratchFile } from '../support/replays.js';

const smooth = { verified: true, faults: 0, mappingCalls: 0 };

test.concurrent('with the host alone, a steady step is near the bound, and neither faults nor maps', async () => {
  const trace = readTrace(findTrace('resnet101'));
  const result = await replayPaged('resnet101', { machine: 'h200', warmup: 2, hook: { recompute: 'off' } });
  expect(result).toMatchObject(smooth);
  expect(mean(result.repeatsMs)).toBeLessThan(1.2 * boundMs(trace, peakBytes(trace) / 1.5, 55e9));
});

test.concurrent('three small donors, as lanes to the host, beat what one link allows', async () => {
  const result = await replayPaged('gpt2', { donors: 3, spareBytes: GiB, warmup: 2, hook: { recompute: 'off' } });
  expect(result).toMatchObject(smooth);
  expect(result.bytes.fromHost).toBeGreaterThan(12 * GiB);
  expect(mean(result.repeatsMs)).toBeLessThan(1.3 * 240);
});

test.concurrent(
  'a step with a launch that names more than the budget has a plan, which remakes blocks and beats paging on demand',
  async () => {
    const replay = (policy) =>
      replayPaged('vgg16-compiled', { machine: 'h200', oversubscription: 3, hook: { policy } });
    const [planned, demand] = await Promise.all(['full', 'demand'].map(replay));
    expect(planned).toMatchObject(smooth);
    expect(planned.remadeBytes).toBeGreaterThan(0);
    expect(mean(planned.repeatsMs)).toBeLessThan(mean(demand.repeatsMs));
  },
);

test.concurrent('a step whose widest launch nearly fills the card still remakes blocks', async () => {
  const result = await replayPaged('vgg16', { machine: 'h200', oversubscription: 2 });
  expect(result).toMatchObject(smooth);
  expect(result.remadeBytes).toBeGreaterThan(2 * GiB);
});

// Its optimizer passes several times over many small blocks, each of which needs the same frames at each pass.
test.concurrent('a step whose blocks come and go many times packs, with its drops', async () => {
  const result = await replayPaged(join(import.meta.dirname, 'fsdp.trace.gz'), {
    machine: 'h200',
    oversubscription: 1.52,
  });
  expect(result).toMatchObject({ verified: true, mappingCalls: 0 });
  expect(result.remadeBytes).toBeGreaterThan(GiB);
});

/** Steps whose sizes never repeat, with an output that outlives each, and a kernel that only short ones launch. */
function changingTrace(steps, marked = steps - 10, layers = 80) {
  const lines = Array.from({ length: layers }, (_, layer) => `alloc 0 ${layer} ${2 * MiB}`);
  let id = layers;
  for (let step = 0, output; step < steps; step++) {
    const bytes = step === 0 ? 24 * MiB : 24 * MiB - ((step * step * 2654435761) % (8 * MiB));
    const saved = Array.from({ length: layers }, () => id++);
    if (step === marked) lines.push('mark step');
    for (const [layer, activation] of saved.entries()) {
      lines.push(`alloc 0 ${activation} ${bytes}`, `launch 0 ${layer},${activation} forward${step % 3} 300`);
      if (bytes < 20 * MiB) lines.push(`launch 0 ${activation} reduce 10`);
    }
    lines.push(`alloc 0 ${id} ${4 * MiB}`, `launch 0 ${saved.at(-1)},${id} loss 100`);
    if (output) lines.push(`free 0 ${output}`);
    output = id++;
    for (const [layer, activation] of [...saved.entries()].reverse()) {
      lines.push(`launch 0 ${layer},${activation} backward 600`, `free 0 ${activation}`);
    }
  }
  return scratchFile('changing.trace', lines.join('\n'));
}

test('one plan serves sizes that never repeat, and beats paging on demand', async () => {
  const trace = changingTrace(70);
  const [planned, demand] = await Promise.all(
    ['full', 'demand'].map((policy) => replayPaged(trace, { machine: 'h200', hook: { policy } })),
  );
  expect(planned).toMatchObject(smooth);
  expect(demand.faults).toBeGreaterThan(0);
  expect(mean(planned.repeatsMs)).toBeLessThan(mean(demand.repeatsMs));
});

test('a step that leaves out a long stretch of its plan is followed from its very start', async () => {
  const layers = Array.from({ length: 60 }, (_, layer) => layer);
  const lines = layers.map((layer) => `alloc 0 ${layer} ${2 * MiB}`);
  let id = layers.length;
  const forward = (weight, bytes) => [
    `alloc 0 ${++id} ${bytes}`,
    ...['a', 'b', 'a', 'b', 'c', 'd', 'e'].map((kernel) => `launch 0 ${id} ${kernel} 10`),
    `launch 0 ${weight},${id} forward 300`,
  ];
  for (let step = 0; step < 24; step++) {
    if (step === 20) lines.push('mark step');
    // Some early steps also run the last layers on a small batch, with the same kernels.
    for (const layer of step < 12 && step % 2 === 1 ? layers.slice(-10) : []) {
      lines.push(...forward(layer, 3 * MiB), `free 0 ${id}`);
    }
    lines.push(...layers.flatMap((layer) => forward(layer, 24 * MiB)));
    lines.push(...layers.flatMap((back) => [`launch 0 ${59 - back},${id - back} backward 600`, `free 0 ${id - back}`]));
  }
  expect(await replayPaged(scratchFile('uneven.trace', lines.join('\n')), { machine: 'h200' })).toMatchObject(smooth);
});

test('a trace with no marks is timed by the steps that are found in it', async () => {
  const { repeatsMs } = await replayPaged(changingTrace(30, NaN), { machine: 'h200', oversubscription: 0.5 });
  // Its launches take 72 or 73 ms a step. One that is cut short at either end may count with its neighbour.
  expect(mean(repeatsMs)).toBeGreaterThan(72);
  expect(mean(repeatsMs)).toBeLessThan(80);
});
