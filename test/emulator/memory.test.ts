import fc from 'fast-check';
import { expect, test } from 'vitest';
import { boot, twoPeers } from './machine.js';

test('any mix of copies and memsets gives the bytes that a plain array gives', async () => {
  // Offsets and lengths cluster at the edges of pages and of their stamps, where storage changes its form.
  const edge = fc
    .tuple(fc.nat(7), fc.constantFrom(0, 0, 0, 3, 8, 9, 1000, 2 ** 18 - 1))
    .map(([p, n]) => p * 2 ** 18 + n);
  const step = fc.record({
    kind: fc.constantFrom('upload', 'stamp', 'copy', 'copy', 'fill', 'zero', 'zero'),
    to: fc.nat(2),
    from: fc.nat(2),
    at: edge.map((n) => n + 2 ** 20),
    fromAt: edge,
    bytes: edge,
  });
  const wrong = await boot('h200').run(
    ({ cu, get, use, alloc, read, reserve, create, device, access, MiB }, steps) => {
      use();
      const size = 6 * MiB;
      const frames = reserve(size);
      for (let at = 0; at < size; at += 2 * MiB) cu.MemMap(frames + at, 2 * MiB, 0, create(2 * MiB, device(0)), 0);
      cu.MemSetAccess(frames, size, access(device(0)), 1);
      const addresses = [alloc(size), frames, get.MemHostAlloc(size, 0)];
      const models = addresses.map(() => Buffer.alloc(size));
      return steps.findIndex(({ kind, to, from, at, fromAt, bytes }, i) => {
        if (kind === 'copy' && from !== to) {
          cu.MemcpyAsync(addresses[to] + at, addresses[from] + fromAt, bytes, 0);
          models[from].copy(models[to], at, fromAt, fromAt + bytes);
        } else if (kind === 'fill' || kind === 'zero') {
          const value = kind === 'fill' ? i % 256 : 0;
          cu.MemsetD8_v2(addresses[to] + at, value, bytes);
          models[to].fill(value, at, at + bytes);
        } else {
          const data = Buffer.alloc(kind === 'stamp' ? 8 : bytes + 1, `step ${i}`);
          cu.Memcpy(addresses[to] + at, data, data.length);
          data.copy(models[to], at);
        }
        return !read(addresses[to], size).equals(models[to]);
      });
    },
    { input: fc.sample(step, { seed: 1, numRuns: 200 }) },
  );
  expect(wrong).toBe(-1);
});

test('pitched copies and wide memsets touch their rows alone', async () => {
  const texts = await boot('h200').run(({ cu, use, alloc, read, words }) => {
    use();
    const [from, to] = [alloc(24), alloc(24)];
    cu.MemcpyHtoD_v2(from, 'abcdefghijklmnopqrstuvwx', 24);
    const after = (action) => (cu.MemsetD8_v2(to, 46, 24), action(), read(to, 24).toString());
    return [
      after(() => cu.Memcpy2D_v2(words(1, 1, 2, 0, from, 0, 4, 0, 0, 2, 0, to, 0, 6, 2, 3))),
      after(() => cu.Memcpy3D_v2(words(1, 0, 0, 0, 2, 0, from, 0, 0, 4, 3, 0, 0, 1, 0, 2, 0, to, 0, 0, 3, 2, 2, 2, 2))),
      after(() => cu.MemsetD2D16_v2(to + 2, 8, 0x4241, 2, 3)),
    ];
  });
  expect(texts).toEqual(['fg....jk....no..........', '......bc.fg.no.rs.......', '..ABAB....ABAB....ABAB..']);
});

test('aliases share bytes, and a released handle lives until its last mapping goes', async () => {
  const seen = await boot(twoPeers).run(({ cu, get, use, read, reserve, create, device, access, MiB }) => {
    use();
    const [size, base] = [64 * MiB, reserve(128 * MiB)];
    const handle = create(size, device(0));
    for (const at of [base, base + size]) cu.MemMap(at, size, 0, handle, 0);
    cu.MemSetAccess(base, 2 * size, access(device(0)), 1);
    cu.MemRelease(handle);
    cu.MemcpyHtoD_v2(base + 99, 'same', 4);
    const text = read(base + size + 99, 4).toString();
    return [text, ...[base, base + size].map((at) => (cu.MemUnmap(at, size), get.MemGetInfo_v2(0) / MiB))];
  });
  expect(seen).toEqual(['same', 960, 1024]);
});

test('the CPU sees host memory that it is given access to', async () => {
  const words = await boot('h200').run(({ cu, use, mapped, hostNode, access, peek, MiB }) => {
    use();
    const address = mapped(2 * MiB, hostNode(0));
    cu.MemsetD32_v2(address + MiB + 16, 7, 1);
    cu.MemSetAccess(address, 2 * MiB, access(hostNode(0)), 1);
    cu.MemsetD32_v2(address, 9, 1);
    return [peek(address + MiB + 16), peek(address)];
  });
  expect(words).toEqual([7, 9]);
});

test('a pool counts what is allocated from it', async () => {
  const seen = await boot(twoPeers).run(({ raw, cu, get, use, words }) => {
    use();
    const [first] = [get.MemAllocAsync(1000, 0), get.MemAllocAsync(24, 0)];
    cu.MemFreeAsync(first, 0);
    const [pool, value] = [get.DeviceGetDefaultMemPool(0), words(0)];
    const [current, high] = [7, 8].map((attribute) => (cu.MemPoolGetAttribute(pool, attribute, value), `${value}`));
    return { current, high, doubleFree: raw.MemFreeAsync(first, 0) };
  });
  expect(seen).toEqual({ current: '24', high: '1024', doubleFree: 1 });
});

test('200 GiB of stamps take almost no real memory, and every page is checked', async () => {
  const { counts, grownMiB } = await boot('h200').run(
    ({ cu, use, alloc, mapped, hostNode, replayKernel, GiB, MiB }) => {
      use();
      const [size, kernel, before] = [100 * GiB, replayKernel(), process.memoryUsage.rss()];
      const [card, host] = [alloc(size), mapped(size, hostNode(0))];
      const check = (expect, write) => {
        kernel.launch(0, 1, [host, size, expect, write]);
        cu.CtxSynchronize();
        return kernel.mismatches();
      };
      kernel.launch(0, 1, [card, size, 0, 1]);
      cu.MemcpyAsync(host, card, size, 0);
      return { counts: [check(1, 2), check(1, 3)], grownMiB: (process.memoryUsage.rss() - before) / MiB };
    },
  );
  expect(counts).toEqual([0, 100 * 4096]);
  expect(grownMiB).toBeLessThan(64);
});
