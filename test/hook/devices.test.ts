// Donors, several devices in one process, and the ends of contexts.
import { expect, test } from 'vitest';
import { encodeLeases } from '../../src/protocol/messages.js';
import { MiB } from '../../src/sizes.js';
import { boot } from '../emulator/machine.js';
import { hooked, MACHINE, standIn } from './support.js';

const LEASES = [24 * MiB, 24 * MiB];

/** Pages 96 MiB on device 0. Between passes it resets a device, and after a reset of its own it starts afresh. */
function pageAndReset({ use, cu, get, raw, alloc, words, replayKernel, MiB }, device) {
  let blocks, kernel, version;
  let mismatches = 0;
  for (let pass = 0; pass < 4; pass++) {
    use();
    if (pass === 0 || device === 0) {
      [blocks, kernel, version] = [Array.from({ length: 24 }, () => alloc(4 * MiB)), replayKernel(), 0];
    }
    for (let count = 0; count < 100; count++, version++) {
      blocks.forEach((block, at) =>
        kernel.launch(0, 0.1, [block, 4 * MiB, version && version * 32 + at, version * 32 + 32 + at]),
      );
    }
    if (device === 0 || pass === 3) cu.CtxSynchronize();
    mismatches += kernel.mismatches();
    if (device !== undefined) cu.DevicePrimaryCtxReset_v2(device);
  }
  return {
    mismatches,
    count: get.DeviceGetCount(),
    second: raw.DeviceGet(words(0), 1),
    visible: process.env.CUDA_VISIBLE_DEVICES,
  };
}

test.each(['ordinal', 'UUID'])(
  'a hidden donor lends, but the job sees only its own device, named by %s',
  async (by) => {
    const { machine, run } = boot(MACHINE);
    const daemon = await standIn(LEASES);
    const visible = by === 'UUID' ? machine.gpus[1].uuid : '1';
    const env = hooked({ ...daemon.env, CUDA_VISIBLE_DEVICES: visible, HUVM_DONOR_GPUS: machine.gpus[2].uuid });
    const invalidDevice = 101;
    expect(await run(pageAndReset, { env })).toEqual({ mismatches: 0, count: 1, second: invalidDevice, visible });
    const { hello, stats } = await daemon.heard();
    expect(hello).toMatchObject({ gpu: machine.gpus[1].uuid, donors: [{ gpu: machine.gpus[2].uuid }] });
    expect(stats.at(-1)!.bytes.fromPeer).toBeGreaterThan(0);
  },
);

test('a donor that damages data is dropped before it gets any', async () => {
  const daemon = await standIn(LEASES);
  const job = boot(MACHINE).start(pageAndReset, { env: hooked(daemon.env), corrupt: [1] });
  expect(await job.next()).toMatchObject({ mismatches: 0 });
  expect(await job.stderr).toContain('a pattern came back from it changed');
  expect((await daemon.heard()).stats.at(-1)).toMatchObject({ failedDonors: [0], donorBytes: [0, 24 * MiB] });
});

test("a reset of the job's device gives all memory back, and the job can start afresh", async () => {
  const daemon = await standIn(LEASES);
  // There is room for the memory of one context, and not of two.
  const machine = { ...MACHINE, gpus: [{ count: 3, memory: '40m' }], hostMemory: '100m' };
  expect(await boot(machine).run(pageAndReset, { env: hooked(daemon.env), input: 0 })).toMatchObject({ mismatches: 0 });
  const ends = (await daemon.heard()).stats.filter(({ launches }) => launches === 2400);
  expect(ends).toMatchObject(Array(4).fill({ cardBytes: 32 * MiB, donorBytes: LEASES }));
});

test('a reset of a donor by the job loses nothing', async () => {
  // A lease that keeps changing keeps the streams on the donor in use.
  const daemon = await standIn(LEASES, ({ stats }) => [encodeLeases([(stats.length % 2 ? 24 : 16) * MiB], 60_000)]);
  const job = boot(MACHINE).start(pageAndReset, { env: hooked({ ...daemon.env, HUVM_QUIET: '1' }), input: 1 });
  expect(await job.next()).toMatchObject({ mismatches: 0 });
  expect(await job.stderr).toBe('');
  const held = (await daemon.heard()).stats.map(({ donorBytes }) => donorBytes[0]);
  expect(Math.max(...held.slice(-3))).toBeGreaterThan(0);
});

test("another device can use a job's blocks, and may end while they remember its streams", async () => {
  const bytes = await boot(MACHINE).run(
    ({ use, cu, alloc, stream, read, MiB }) => {
      use();
      const blocks = [0, 1, 2].map(() => alloc(24 * MiB));
      for (const [at, block] of blocks.entries()) {
        use(1);
        cu.MemsetD8Async(block + 23 * MiB, at + 1, 1, stream());
        cu.DevicePrimaryCtxRelease_v2(1);
      }
      use();
      return blocks.map((block) => read(block + 23 * MiB, 1)[0]);
    },
    { env: hooked() },
  );
  expect(bytes).toEqual([1, 2, 3]);
});

test('a context that the job releases ends then, although the hook borrows from its GPU', async () => {
  const daemon = await standIn(LEASES);
  const active = await boot(MACHINE).run(
    ({ use, cu, alloc, ints, MiB }) => {
      use(1);
      alloc(4 * MiB);
      use(0);
      for (let block = 0; block < 12; block++) cu.MemsetD8Async(alloc(4 * MiB), 1, 1, 0);
      cu.DevicePrimaryCtxRelease_v2(1);
      const state = ints(0);
      cu.DevicePrimaryCtxGetState(1, ints(0), state);
      return state[0];
    },
    { env: hooked(daemon.env) },
  );
  expect(active).toBe(0);
  expect((await daemon.heard()).stats.some(({ bytes }) => bytes.toPeer > 0)).toBe(true);
});

test("whatever its leases say, a borrower leaves room for a new job's context", async () => {
  const daemon = await standIn([512 * MiB]);
  const free = await boot(MACHINE).run(
    ({ use, cu, alloc, nvml, words, MiB }) => {
      use();
      for (let block = 0; block < 70; block++) cu.MemsetD8Async(alloc(4 * MiB), 1, 1, 0);
      const memory = words(0, 0, 0);
      nvml.call.Init_v2();
      nvml.call.DeviceGetMemoryInfo(nvml.get.DeviceGetHandleByIndex_v2(1), memory);
      return Number(memory[1]) / MiB;
    },
    { env: hooked({ ...daemon.env, HUVM_HOST_MEMORY: '512m' }) },
  );
  expect(free).toBe(16);
});
