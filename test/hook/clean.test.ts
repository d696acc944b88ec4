// Data that is only read is written to the host once. The budget is 32 MiB, and the weights are 64 MiB.
import { expect, test } from 'vitest';
import { MiB } from '../../src/sizes.js';
import { boot } from '../emulator/machine.js';
import { hooked, MACHINE, standIn } from './support.js';

/** From pass `changesFrom` on, the kernel changes the weights that it has always only read. */
function generate(gpu, { passes = 12, changesFrom }) {
  const { use, cu, get, alloc, replayKernel, MiB } = gpu;
  use();
  const [fill, multiply] = ['fill', 'multiply'].map((name) => replayKernel(`${name}_huvm_replay`));
  const weights = Array.from({ length: 16 }, () => {
    const weight = alloc(4 * MiB);
    fill.launch(0, 0, [weight, 4 * MiB, 0, 1]);
    return weight;
  });
  for (let pass = 0, stamp = 1; pass < passes; pass++) {
    const next = pass >= changesFrom ? stamp + 1 : 0;
    for (const weight of weights) {
      const output = get.MemAllocAsync(1024, 0);
      multiply.launch(0, 0.01, [output, 1024, 0, 1], [weight, 4 * MiB, stamp, next]);
      cu.MemFreeAsync(output, 0);
    }
    stamp = next || stamp;
    cu.CtxSynchronize();
  }
  return multiply.mismatches();
}

async function run(input: object, env: object = {}) {
  const daemon = await standIn();
  const wrong = await boot(MACHINE).run(generate, { env: hooked({ ...daemon.env, ...env }), input });
  const { stats } = await daemon.heard();
  return { wrong, ...stats.at(-1).bytes, mostHostBytes: Math.max(...stats.map(({ hostBytes }) => hostBytes)) };
}

test('frozen weights that exceed the budget are each written to the host once', async () => {
  const { wrong, toHost, fromHost } = await run({});
  expect(wrong).toBe(0);
  expect(fromHost).toBeGreaterThan(10 * 32 * MiB);
  expect(toHost).toBe(64 * MiB);
});

test('a change by a kernel that has looked read-only is not lost', async () => {
  // No sample falls between its 64th launch and its 256th.
  const { wrong, toHost } = await run({ changesFrom: 6 });
  expect(wrong).toBe(0);
  expect(toHost).toBeLessThan(3 * 64 * MiB);
});

test('no copies are kept if the host could not hold all of the job', async () => {
  const { wrong, toHost, mostHostBytes } = await run({}, { HUVM_HOST_MEMORY: '48m' });
  expect(wrong).toBe(0);
  expect(mostHostBytes).toBeLessThanOrEqual(48 * MiB);
  expect(toHost).toBeGreaterThan(10 * 32 * MiB);
});
