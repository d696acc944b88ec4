import { expect, test } from 'vitest';
import { boot, twoPeers } from './machine.js';

const [INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, NO_DEVICE, INVALID_DEVICE] = [1, 2, 3, 100, 101];
const [INVALID_CONTEXT, INVALID_HANDLE, NOT_FOUND, LAUNCH_FAILED, NOT_SUPPORTED] = [201, 400, 500, 719, 801];

test.each([
  ['3,1', [3, 1]],
  ['GPU-5,GPU-2e0a', [5, 2]],
  ['2,9,1', [2]],
  ['2,GPU-5', [2]],
  ['GPU-', NO_DEVICE],
  ['', NO_DEVICE],
  ['1,1', INVALID_DEVICE],
])('CUDA_VISIBLE_DEVICES=%s gives %j, and is read once', async (list, expected) => {
  const seen = await boot('dgx1').run(
    ({ raw, cu, get }) => {
      const result = raw.Init(0);
      process.env.CUDA_VISIBLE_DEVICES = '0,1,2,3';
      if (raw.Init(0) !== 0) return result;
      return Array.from({ length: get.DeviceGetCount() }, (_, device) => {
        const uuid = Buffer.alloc(16);
        cu.DeviceGetUuid_v2(uuid, device);
        return uuid[15];
      });
    },
    { env: { CUDA_VISIBLE_DEVICES: list } },
  );
  expect(seen).toEqual(expected);
});

test('cuGetProcAddress gives the exported function of the version asked for', async () => {
  const cases = [
    ['cuMemAlloc', 12040, 0, 'cuMemAlloc_v2'],
    ['cuMemAlloc', 12040, 2, 'cuMemAlloc_v2'],
    ['cuLaunchKernel', 12040, 2, 'cuLaunchKernel_ptsz'],
    ['cuMemcpyHtoD', 12040, 2, 'cuMemcpyHtoD_v2_ptds'],
    ['cuCtxSynchronize', 12040, 0, 'cuCtxSynchronize'],
    ['cuCtxSynchronize', 13000, 0, 'cuCtxSynchronize_v2'],
    ['cuGetProcAddress', 11030, 0, 'cuGetProcAddress'],
  ];
  const { found, wanted, missing } = await boot('h200').run(
    ({ cu, raw, words, exported }, cases) => {
      const out = words(0);
      const find = ([name, version, flags]) => (cu.GetProcAddress_v2(name, out, version, flags, 0), Number(out[0]));
      const wanted = cases.map((row) => exported(row[3]));
      return { found: cases.map(find), wanted, missing: raw.GetProcAddress('cuNothing', out, 12040, 0) };
    },
    { input: cases },
  );
  expect(found).toEqual(wanted);
  expect(new Set([0, ...found]).size).toBe(cases.length);
  expect(missing).toBe(NOT_FOUND);
});

test('contexts cost memory, and own their streams, events and allocations', async () => {
  const seen = await boot({ ...twoPeers, gpus: [{ count: 2, memory: '1g', contextMemory: '100m' }] }).run(
    ({ raw, cu, get, use, words, stream, record, alloc, MiB }) => {
      const uninitialised = raw.MemAlloc_v2(words(0), 8);
      cu.Init(0);
      const noContext = raw.MemAlloc_v2(words(0), 8);
      use(1);
      const foreign = record();
      use(0);
      const own = stream();
      alloc(24 * MiB);
      const before = get.MemGetInfo_v2(0) / MiB;
      const recordForeign = raw.EventRecord(foreign, own);
      const waitForeign = raw.StreamWaitEvent(own, foreign, 0);
      cu.DevicePrimaryCtxReset_v2(0);
      use(0);
      const after = get.MemGetInfo_v2(0) / MiB;
      return { uninitialised, noContext, before, recordForeign, waitForeign, after, stale: raw.StreamQuery(own) };
    },
  );
  expect(seen).toEqual({
    uninitialised: NOT_INITIALIZED,
    noContext: INVALID_CONTEXT,
    before: 900,
    recordForeign: INVALID_HANDLE,
    waitForeign: 0,
    after: 924,
    stale: INVALID_HANDLE,
  });
});

test('virtual memory calls refuse what the driver refuses', async () => {
  const seen = await boot('dgx1').run((gpu) => {
    const { raw, cu, get, words, create, device, hostNode, access, properties, MiB } = gpu;
    gpu.use();
    const base = get.MemAddressReserve(2 ** 43, 0, 0x5a0000000000, 0);
    const handle = create(4 * MiB, device(0));
    cu.MemMap(base, 4 * MiB, 0, handle, 0);
    const next = base + 8 * MiB;
    return {
      base,
      oddSize: raw.MemCreate(words(0), MiB, properties(device(0)), 0),
      noSuchNode: raw.MemCreate(words(0), 2 * MiB, properties(hostNode(2)), 0),
      tooLarge: raw.MemCreate(words(0), 2 ** 35, properties(device(0)), 0),
      prefix: raw.MemMap(next, 2 * MiB, 0, handle, 0),
      offset: raw.MemMap(next, 2 * MiB, 2 * MiB, handle, 0),
      overLive: raw.MemMap(base + 2 * MiB, 4 * MiB, 0, handle, 0),
      unreserved: raw.MemMap(base - 4 * MiB, 4 * MiB, 0, handle, 0),
      partUnmap: raw.MemUnmap(base, 2 * MiB),
      accessToGap: raw.MemSetAccess(base, 8 * MiB, access(device(0)), 1),
      accessWithoutLink: raw.MemSetAccess(base, 4 * MiB, access(device(5)), 1),
      accessForCpu: raw.MemSetAccess(base, 4 * MiB, access(hostNode(0)), 1),
      copyWithoutAccess: raw.MemcpyAsync(gpu.alloc(8), base, 8, 0),
      freeWhileMapped: raw.MemAddressFree(base, 2 ** 43),
      attributeOfUnmapped: raw.PointerGetAttribute(words(0), 2, next),
      attributesOfUnmapped: raw.PointerGetAttributes(1, gpu.ints(2), words(get.MemHostAlloc(8, 0)), next),
    };
  });
  expect(seen).toEqual({
    base: 0x5a0000000000,
    oddSize: INVALID_VALUE,
    noSuchNode: INVALID_VALUE,
    tooLarge: OUT_OF_MEMORY,
    prefix: NOT_SUPPORTED,
    offset: NOT_SUPPORTED,
    overLive: INVALID_VALUE,
    unreserved: INVALID_VALUE,
    partUnmap: INVALID_VALUE,
    accessToGap: INVALID_VALUE,
    accessWithoutLink: INVALID_DEVICE,
    accessForCpu: INVALID_VALUE,
    copyWithoutAccess: INVALID_VALUE,
    freeWhileMapped: INVALID_VALUE,
    attributeOfUnmapped: INVALID_VALUE,
    attributesOfUnmapped: 0,
  });
});

test.each(['alloc', 'pool', 'mapping'])("a kernel reaches a peer's %s only with access of that kind", async (kind) => {
  const results = await boot(twoPeers).run(
    ({ raw, cu, get, use, alloc, mapped, device, access, replayKernel, MiB }, kind) => {
      const peer = use(1);
      const addresses = { alloc: alloc(8), pool: get.MemAllocAsync(8, 0), mapping: mapped(2 * MiB, device(1), [1]) };
      const grants = {
        alloc: () => cu.CtxEnablePeerAccess(peer, 0),
        pool: () => cu.MemPoolSetAccess(get.DeviceGetDefaultMemPool(1), access(device(0)), 1),
        mapping: () => cu.MemSetAccess(addresses.mapping, 2 * MiB, access(device(0)), 1),
      };
      const launchAfter = (granted) => {
        cu.DevicePrimaryCtxReset_v2(0);
        use(0);
        granted.forEach((name) => grants[name]());
        replayKernel().launch(0, 1, [addresses[kind], 8, 0, 1]);
        return raw.CtxSynchronize();
      };
      return [launchAfter(Object.keys(grants).filter((name) => name !== kind)), launchAfter([kind])];
    },
    { input: kind },
  );
  expect(results).toEqual([700, 0]);
});

test('the replay kernel describes itself, and any other is refused by name', async () => {
  const program = boot('h200').start(({ raw, cu, get, use, words, replayKernel, textAt }) => {
    use();
    const { handle } = replayKernel();
    const [offset, bytes] = [words(0), words(0)];
    const parameters = [];
    while (raw.FuncGetParamInfo(handle, parameters.length, offset, bytes) === 0) parameters.push(`${offset}+${bytes}`);
    cu.FuncGetName(offset, handle);
    const other = raw.ModuleGetFunction(words(0), get.ModuleLoadData('ptx'), 'saxpy');
    return { parameters, name: textAt(offset[0]), asKernel: raw.KernelGetName(offset, handle), other };
  });
  expect(await program.next()).toEqual({
    parameters: ['0+8', '8+8', '16+4', '24+3840'],
    name: 'huvm_replay_7',
    asKernel: INVALID_HANDLE,
    other: NOT_FOUND,
  });
  expect(await program.stderr).toMatch(/cannot run the kernel saxpy/);
});

test('calls fail on request, once or from then on', async () => {
  const fail = [
    { call: 'cuMemAlloc', nth: 2 },
    { call: 'cuCtxSynchronize', nth: 2, onwards: true, error: 999 },
  ];
  const program = boot('h200').start(
    ({ raw, use, words }) => (use(), [1, 2, 3].map(() => [raw.MemAlloc_v2(words(0), 8), raw.CtxSynchronize()].join())),
    { fail, explain: true },
  );
  expect(await program.next()).toEqual(['0,0', '2,999', '0,999']);
  expect(await program.stderr).toMatch(/cuMemAlloc_v2 returns 2: failed on request/);
});

test('a corrupt GPU damages data in silence', async () => {
  const texts = await boot(twoPeers).run(
    ({ cu, use, alloc, read }) =>
      [0, 1].map((device) => {
        use(device);
        const address = alloc(4);
        cu.MemcpyHtoD_v2(address, 'data', 4);
        return read(address, 4).toString();
      }),
    { corrupt: [1] },
  );
  expect(texts).toEqual(['data', 'eata']);
});

test('a lost GPU fails work that touches it from then on, and is lost to NVML', async () => {
  const { run } = boot(twoPeers);
  const results = await run(
    ({ raw, cu, use, alloc, mapped, device, replayKernel, MiB }) => {
      use();
      const [near, far, kernel] = [alloc(8), mapped(2 * MiB, device(1)), replayKernel()];
      const attempt = (copy) => {
        if (copy) cu.MemcpyAsync(near, far, 8, 0);
        kernel.launch(0, 10);
        return raw.CtxSynchronize();
      };
      return [attempt(true), attempt(false), attempt(true)];
    },
    { lose: [{ gpu: 1, atMs: 5 }] },
  );
  expect(results).toEqual([0, 0, LAUNCH_FAILED]);
  const handles = await run(({ nvml, words }) => {
    nvml.call.Init_v2();
    return [0, 1].map((index) => nvml.raw.DeviceGetHandleByIndex_v2(index, words(0)));
  });
  expect(handles).toEqual([0, 15]);
});
