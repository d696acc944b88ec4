// What a job sees of its memory under the hook. The budget is 32 MiB unless a test says otherwise.
import { expect, test } from 'vitest';
import { MiB } from '../../src/sizes.js';
import { boot } from '../emulator/machine.js';
import { hooked, MACHINE, sharedLibrary, standIn } from './support.js';

const [INVALID_VALUE, OUT_OF_MEMORY, NOT_FOUND] = [1, 2, 500];

test.each([
  ['cuMemAlloc', 'paged', []],
  ['cuMemAllocAsync', 'paged', []],
  ['cuMemAllocAsync', 'paged', [16 * MiB, 16 * MiB]],
  ['cuMemAlloc', 'in-place', []],
])('every byte survives copies and memsets: %s, %s, leases %j', async (call, mode, leases) => {
  const daemon = await standIn(leases);
  const changed = await boot(MACHINE).run(
    ({ use, cu, get, alloc, read, MiB }, ordered) => {
      use();
      const { randomBytes } = process.getBuiltinModule('node:crypto');
      const sizes = [1, 513, 2 * MiB - 1, 2 * MiB, 2 * MiB + 1, 3_000_001, 7_654_321, 9 * MiB + 3, 13 * MiB - 5];
      const buffers = [...sizes, ...sizes].map((bytes) => {
        const [address, model] = [ordered ? get.MemAllocAsync(bytes, 0) : alloc(bytes), randomBytes(bytes)];
        cu.MemcpyHtoD_v2(address, model, bytes);
        return { address, model, bytes };
      });
      buffers.forEach((to, at) => {
        const from = buffers[(at + 7) % buffers.length];
        const bytes = Math.ceil(Math.min(to.bytes, from.bytes) / 3);
        cu.MemcpyDtoDAsync_v2(to.address + to.bytes - bytes, from.address, bytes, 0);
        from.model.copy(to.model, to.bytes - bytes, 0, bytes);
        cu.MemsetD8Async(from.address + bytes - 1, at, bytes, 0);
        from.model.fill(at, bytes - 1, 2 * bytes - 1);
      });
      return buffers.filter(({ address, model, bytes }) => !read(address, bytes).equals(model)).map((b) => b.bytes);
    },
    { env: hooked({ ...daemon.env, HUVM_MODE: mode }), input: call === 'cuMemAllocAsync' },
  );
  expect(changed).toEqual([]);
  const { bytes } = (await daemon.heard()).stats.at(-1)!;
  expect([bytes.fromHost > 0, bytes.fromPeer > 0]).toEqual([mode === 'paged', leases.length > 0]);
});

test.each(['paged', 'in-place'])('memory is refused when it is asked for, and the job goes on: %s', async (mode) => {
  // The machine itself refuses to give more than the limits, and a page for the kernel's count of errors.
  const job = boot({ gpus: [{ memory: '34m' }], hostMemory: '66m' }).start(
    ({ use, raw, cu, alloc, words, replayKernel, MiB }) => {
      use();
      const { launch, mismatches } = replayKernel();
      const [blocks, out, bytes] = [[], words(0), 3 * MiB];
      let refusal;
      while ((refusal = raw.MemAlloc_v2(out, bytes)) === 0) blocks.push(Number(out[0]));
      const huge = raw.MemAllocAsync(out, -1, 0);
      cu.MemFree_v2(blocks.pop());
      blocks.push(alloc(bytes));
      for (const pass of [0, 1, 2]) {
        blocks.forEach((block, at) => launch(0, 0, [block, bytes, pass && pass * 100 + at, pass * 100 + 100 + at]));
      }
      cu.CtxSynchronize();
      return { refusal, huge, granted: blocks.length * bytes, mismatches: mismatches() };
    },
    { env: hooked({ HUVM_HOST_MEMORY: '64m', HUVM_MODE: mode, HUVM_QUIET: '1' }) },
  );
  const result = await job.next();
  expect(result).toMatchObject({ refusal: OUT_OF_MEMORY, huge: OUT_OF_MEMORY, mismatches: 0 });
  expect(result.granted).toBeGreaterThan(86 * MiB);
  expect(result.granted).toBeLessThanOrEqual(96 * MiB);
  expect(await job.stderr).toMatch(/^(huvm: cannot grant .* limit of 64 MiB \(raise --host-memory\)\n){2}$/);
});

test('one copy may be larger than the budget', async () => {
  const daemon = await standIn();
  const same = await boot(MACHINE).run(
    ({ use, cu, alloc, read, MiB }) => {
      use();
      const data = process.getBuiltinModule('node:crypto').randomBytes(40 * MiB + 1);
      const [from, to] = [alloc(data.length), alloc(data.length)];
      cu.MemcpyHtoD_v2(from, data, data.length);
      cu.MemcpyDtoD_v2(to, from, data.length);
      return [to, from].map((address) => read(address, data.length).equals(data));
    },
    { env: hooked({ ...daemon.env, HUVM_HOST_MEMORY: '64m' }) },
  );
  expect(same).toEqual([true, true]);
  const stats = (await daemon.heard()).stats.at(-1)!;
  expect(stats.cardBytes).toBe(32 * MiB);
  expect(stats.hostBytes).toBeLessThanOrEqual(64 * MiB);
});

test('host memory that a large launch used in place still counts towards the limit afterwards', async () => {
  const daemon = await standIn();
  const wrong = await boot(MACHINE).run(
    ({ use, cu, alloc, replayKernel, MiB }) => {
      use();
      const { launch, mismatches } = replayKernel();
      for (const bytes of [84 * MiB, 4 * MiB, 42 * MiB, 3 * MiB, 84 * MiB]) {
        const blocks = Array.from({ length: (84 * MiB) / bytes }, () => alloc(bytes));
        for (const pass of [0, 1, 2]) {
          blocks.forEach((block, at) => launch(0, 0, [block, bytes, pass && pass * 100 + at, pass * 100 + 100 + at]));
        }
        for (let count = 0; count < 1024; count++) launch(0, 0);
        for (const block of blocks) cu.MemFree_v2(block);
      }
      return mismatches();
    },
    { env: hooked({ ...daemon.env, HUVM_HOST_MEMORY: '64m' }) },
  );
  expect(wrong).toBe(0);
  expect(Math.max(...(await daemon.heard()).stats.map(({ hostBytes }) => hostBytes / MiB))).toBeLessThanOrEqual(64);
});

test('an address just outside a block names it', async () => {
  const daemon = await standIn();
  await boot(MACHINE).run(
    ({ use, alloc, replayKernel, MiB }) => {
      use();
      const { launch } = replayKernel();
      const [first] = [alloc(24 * MiB), alloc(24 * MiB)];
      for (let count = 0; count < 1024; count++) launch(0, 0);
      for (const offset of [-4096, 24 * MiB, 25 * MiB + 8]) launch(0, 0, [first + offset, 0, 0, 0]);
    },
    { env: hooked(daemon.env) },
  );
  const { records } = await daemon.heard();
  expect(records.flatMap((record) => (record.type === 'launch' ? [record.names] : [])).slice(-3)).toEqual([
    [1],
    [1],
    [],
  ]);
});

test('an absent block answers as if it were there, and the budget passes for the card', async () => {
  const ask = (env: Record<string, string>) =>
    boot(MACHINE).run(
      ({ use, cu, get, alloc, words, MiB }) => {
        const context = use();
        const [free, total, base, size] = [words(0), words(0), words(0), words(0)];
        const info = () => (cu.MemGetInfo_v2(free, total), [free[0], total[0]].map((bytes) => Number(bytes) / MiB));
        const before = info();
        const [block] = [8 * MiB + 1, 32 * MiB].map((bytes) => {
          const address = alloc(bytes);
          cu.MemsetD8_v2(address, 1, 1);
          return address;
        });
        const [inside, of] = [block + 5 * MiB, (key) => get.PointerGetAttribute(key, inside)];
        cu.MemGetAddressRange_v2(base, size, inside);
        const range = [Number(base[0]) - block, Number(size[0]), of(11) - block, of(12)];
        return { before, after: info(), range, own: [of(1) === context, of(3) === inside], type: of(2), device: of(9) };
      },
      { env: hooked(env) },
    );
  const range = [0, 8 * MiB + 1, 0, 8 * MiB + 1];
  expect(await ask({})).toEqual({ before: [32, 32], after: [0, 32], range, own: [true, true], type: 2, device: 0 });
  expect(await ask({ HUVM_REPORT_MEMORY: '1g' })).toMatchObject({ before: [1024, 1024] });
});

test('a PyTorch job beyond its budget is told of a card that holds its tensors, and a workspace', async () => {
  const sizes = await boot(MACHINE).run(
    ({ use, cu, load, alloc, words, MiB }, pytorch) => {
      use();
      load(pytorch);
      return [24, 24].map((size) => {
        const [free, total] = [words(0), words(0)];
        alloc(size * MiB);
        cu.MemGetInfo_v2(free, total);
        return [free[0], total[0]].map((bytes) => Number(bytes) / MiB);
      });
    },
    { env: hooked(), input: sharedLibrary('libc10_cuda.so') },
  );
  expect(sizes).toEqual([
    [8, 32],
    [4, 52],
  ]);
});

test("bad and foreign pointers get the driver's own answers", async () => {
  const answers = (env: Record<string, string>) =>
    boot(MACHINE).run(
      ({ use, raw, cu, get, alloc, mapped, device, read, words, MiB }) => {
        cu.Init(0);
        const noContext = raw.MemAlloc_v2(words(0), MiB);
        use();
        const [block, small, foreign] = [alloc(4 * MiB), alloc(100), mapped(2 * MiB, device(0))];
        cu.MemsetD8_v2(foreign, 9, 1);
        cu.MemcpyDtoD_v2(block, foreign, 1);
        return {
          noContext,
          copied: read(block, 1)[0],
          empty: [raw.MemAlloc_v2(words(0), 0), raw.MemAlloc_v2(0, MiB), raw.MemFree_v2(0)],
          foreign: [foreign, get.MemHostAlloc(8, 0), 12345, block + 512].map((address) => raw.MemFree_v2(address)),
          twice: [block, small].flatMap((address) => [raw.MemFree_v2(address), raw.MemFree_v2(address)]),
          gone: [raw.MemFreeAsync(block, 0), raw.PointerGetAttribute(words(0), 2, block)],
          range: raw.MemGetAddressRange_v2(words(0), words(0), block),
          nullInfo: raw.MemGetInfo_v2(0, 0),
        };
      },
      { env },
    );
  const native = await answers({});
  expect(native).toMatchObject({ copied: 9, twice: [0, INVALID_VALUE, 0, INVALID_VALUE], range: NOT_FOUND });
  expect(await answers(hooked())).toEqual(native);
});

test('an address names its block at any offset in the arguments', async () => {
  const daemon = await standIn();
  const launched = await boot(MACHINE).run(
    ({ use, cu, alloc, words, addressOf, replayKernel, MiB }) => {
      use();
      const { handle, launch } = replayKernel();
      const [first] = [alloc(24 * MiB), alloc(24 * MiB)];
      const flush = () => Array.from({ length: 1024 }, () => launch(0, 0));
      flush();
      // The kernel's count of entries is 0, so it reads none of what follows.
      const offsets = Array.from({ length: 40 }, (_, index) => [24 + index, 3856 - index]).flat();
      const buffer = words(...Array(483).fill(0), 3864);
      for (const offset of offsets) {
        new DataView(buffer.fill(0n, 0, 483).buffer).setBigUint64(offset, BigInt(first), true);
        const start = addressOf(buffer);
        cu.LaunchKernel(handle, 1, 1, 1, 1, 1, 1, 0, 0, 0, words(1, start, 2, start + 3864, 0));
      }
      flush();
      return offsets.length;
    },
    { env: hooked(daemon.env) },
  );
  const { records } = await daemon.heard();
  expect(records.filter((record) => record.type === 'launch' && record.names.includes(1))).toHaveLength(launched);
});

test('a job goes on after an unmapping has failed', async () => {
  const wrong = await boot(MACHINE).run(
    ({ use, cu, alloc, replayKernel, MiB }) => {
      use();
      const { launch, mismatches } = replayKernel();
      const blocks = Array.from({ length: 13 }, (_, at) => alloc((3 + (at % 3)) * MiB));
      for (let pass = 0; pass < 6; pass++) for (const block of blocks) launch(0, 0, [block, 3 * MiB, pass, pass + 1]);
      cu.CtxSynchronize();
      return mismatches();
    },
    { env: hooked(), fail: [2, 20, 40].map((nth) => ({ call: 'cuMemUnmap', nth })) },
  );
  expect(wrong).toBe(0);
});
