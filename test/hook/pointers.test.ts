// Kernels that reach a block through a pointer in memory, on a budget of 32 MiB.
import { execFileSync } from 'node:child_process';
import { describe, expect, test } from 'vitest';
import { boot } from '../emulator/machine.js';
import { scratchFile } from '../support/replays.js';
import { COMPILER, hooked, MACHINE, standIn } from './support.js';

/** Stamps a block, gets its address into a table in the way that `way` says, and later has a kernel follow that. */
function chase(gpu, { way, pushesOut = true }) {
  const { use, cu, get, alloc, mapped, device, words, replayKernel, MiB } = gpu;
  use();
  const [plain, publish] = [replayKernel(), replayKernel('huvm_replay_publish')];
  const follow = replayKernel(way === 'collective' ? 'ncclDevKernel_huvm_replay_indirect' : 'huvm_replay_indirect');
  const [block, bytes] = [alloc(4 * MiB), 4 * MiB];
  const others = Array.from({ length: 12 }, () => alloc(bytes));
  const useOthers = () => others.forEach((other) => plain.launch(0, 0, [other, bytes, 0, 9]));
  plain.launch(0, 0, [block, bytes, 0, 1]);
  useOthers();

  let table = way === 'module variable' ? mapped(2 * MiB, device(0)) : alloc(64);
  if (way === 'kernel') publish.launch(0, 0, [table, 0, 0, 0], [block, 0, 0, 0]);
  else if (way === 'any copy') cu.MemcpyAsync(table, words(block), 8, 0);
  else if (way === 'collective') cu.Memcpy((table = get.MemHostAlloc(8, 0)), words(block), 8);
  else cu.MemcpyHtoD_v2(table, words(block), 8);
  if (way === 'copied table') {
    const source = table;
    cu.MemcpyDtoD_v2((table = alloc(64)), source, 8);
  }
  if (pushesOut) useOthers();
  for (let stamp = 1; stamp < 20; stamp++) follow.launch(0, 0, [table, bytes, stamp, stamp + 1]);
  cu.CtxSynchronize();
  return follow.mismatches();
}

const start = (mode: string, input: object) => boot(MACHINE).start(chase, { env: hooked({ HUVM_MODE: mode }), input });

describe.each(['paged', 'check'])('in mode %s', (mode) => {
  test.each(['upload', 'any copy', 'copied table', 'module variable', 'collective'])(
    '%s is seen through',
    async (way) => {
      expect(await start(mode, { way }).next()).toBe(0);
    },
  );
});

test('a table that a kernel has just built serves for as long as it is in use', async () => {
  expect(await start('check', { way: 'kernel', pushesOut: false }).next()).toBe(0);
});

test('a pointer that a kernel wrote long before is right in place, and named by the check', async () => {
  expect(await start('in-place', { way: 'kernel' }).next()).toBe(0);
  const checked = start('check', { way: 'kernel' });
  expect(await checked.stderr).toMatch(/stopping the job: huvm_replay_indirect used memory .*--mode in-place/);
  expect((await checked.ended)[0]).toBe(70);
  // This is the risk that the README states.
  expect(await start('paged', { way: 'kernel' }).next()).toBeGreaterThan(0);
});

test('four ranks whose collectives hide their addresses', async () => {
  const machine = boot({ ...MACHINE, gpus: [{ count: 4, memory: '256m' }] });
  const rank = (gpu: number) =>
    machine.run(chase, { env: hooked({ CUDA_VISIBLE_DEVICES: String(gpu) }), input: { way: 'collective' } });
  expect(await Promise.all([0, 1, 2, 3].map(rank))).toEqual([0, 0, 0, 0]);
});

test("NCCL's own memory is left to the driver, and the job is told when its own mappings are", async () => {
  const library = scratchFile('libnccl.so.2');
  const input = `extern "C" int cuMemAlloc_v2(long*, long);
    extern "C" long allocate() { long address = 0; return cuMemAlloc_v2(&address, 64 << 20) ? 0 : address; }`;
  execFileSync(COMPILER[0], ['-shared', '-fPIC', '-xc++', '-', '-o', library], { input });
  const job = boot(MACHINE).start(
    ({ use, get, mapped, device, MiB }, path) => {
      use();
      const koffi = process.getBuiltinModule('node:module').createRequire(`${process.cwd()}/`)('koffi');
      const granted = koffi.load(path).func('long allocate()')() > 0;
      mapped(2 * MiB, device(0));
      mapped(2 * MiB, device(0));
      return [granted, get.MemGetInfo_v2(null) / MiB];
    },
    { env: hooked(), input: library },
  );
  expect(await job.next()).toEqual([true, 32]);
  expect(await job.stderr).toMatch(/^huvm: memory that the job maps itself.* is not paged.*\n$/);
});

test('a lower block threshold pages small allocations too', async () => {
  const daemon = await standIn();
  const wrong = await boot(MACHINE).run(
    ({ use, cu, alloc, replayKernel }) => {
      use();
      const { launch, mismatches } = replayKernel();
      const small = Array.from({ length: 300 }, () => alloc(5000));
      for (const pass of [0, 1]) small.forEach((address, at) => launch(0, 0, [address, 5000, pass * (at + 1), at + 1]));
      cu.CtxSynchronize();
      return mismatches();
    },
    { env: hooked({ ...daemon.env, HUVM_BLOCK_THRESHOLD: '4k' }) },
  );
  expect(wrong).toBe(0);
  expect((await daemon.heard()).stats.at(-1)!.faults).toBeGreaterThan(100);
});
