import { expect, test } from 'vitest';
import { boot, twoPeers } from './machine.js';

function hold({ use, alloc, tell, pause, MiB }) {
  use(1);
  tell(alloc(600 * MiB));
  pause();
}

function watch({ nvml, words, ints, MiB }) {
  nvml.call.Init_v2();
  const [device, memory, count, first] = [
    nvml.get.DeviceGetHandleByIndex_v2(1),
    words(0, 0, 0),
    ints(1),
    words(0, 0, 0),
  ];
  nvml.call.DeviceGetMemoryInfo(device, memory);
  nvml.call.DeviceGetComputeRunningProcesses_v3(device, count, first);
  const processes = count[0] ? [[new Uint32Array(first.buffer)[0], Number(first[1]) / MiB]] : [];
  return { free: Number(memory[1]) / MiB, processes };
}

test("processes share memory, and a killed one's is free again", async () => {
  const { start, run } = boot(twoPeers);
  const holder = start(hold);
  await holder.next();
  expect(await run(watch)).toEqual({ free: 424, processes: [[holder.child.pid, 600]] });
  const rival = start(({ raw, use, words, tell, pause, MiB }) => {
    use(1);
    tell(raw.MemAlloc_v2(words(0), 600 * MiB));
    pause();
    return raw.MemAlloc_v2(words(0), 600 * MiB);
  });
  expect(await rival.next()).toBe(2);
  holder.child.kill('SIGKILL');
  await holder.ended;
  rival.child.stdin.end();
  expect(await rival.next()).toBe(0);
  await rival.ended;
  expect(await run(watch)).toEqual({ free: 1024, processes: [] });
});

test('a GPU in exclusive mode takes one process', async () => {
  const { start, run } = boot({ gpus: [{ count: 2, memory: '1g', exclusive: true }] });
  await start(hold).next();
  const results = await run(
    ({ raw, cu, words }) => (cu.Init(0), [0, 1].map((i) => raw.DevicePrimaryCtxRetain(words(0), i))),
  );
  expect(results).toEqual([0, 46]);
});

test('NVML describes the links', async () => {
  function describe({ nvml, words, textIn }) {
    const { raw, call, get } = nvml;
    call.Init_v2();
    const [first, ...others] = [0, 1, 2, 5].map((index) => get.DeviceGetHandleByIndex_v2(index));
    const pci = Buffer.alloc(68);
    const remotes = [];
    for (let link = 0; raw.DeviceGetNvLinkState(first, link, words(0)) === 0; link++) {
      call.DeviceGetNvLinkRemotePciInfo_v2(first, link, pci);
      remotes.push(get.DeviceGetNvLinkRemoteDeviceType(first, link) === 2 ? 'switch' : textIn(pci).slice(5, 7));
    }
    return {
      remotes,
      generation: get.DeviceGetMaxPcieLinkGeneration(first),
      ancestors: others.map((other) => get.DeviceGetTopologyCommonAncestor(first, other)),
      status: others.map((other) => get.DeviceGetP2PStatus(first, other, 0)),
    };
  }
  expect(await boot('dgx1').run(describe)).toEqual({
    remotes: ['11', '12', '13', '13', '14', '14'],
    generation: 3,
    ancestors: [10, 40, 50],
    status: [0, 0, 5],
  });
  expect(await boot('hgx-h200').run(describe)).toMatchObject({ remotes: Array(18).fill('switch'), generation: 5 });
});

/** Fetches 1 GiB from the host or runs 100 ms of kernels, and returns the milliseconds. It may signal itself half way. */
function job(gpu, { on = 0, compute, signal, idle }) {
  const { cu, mapped, device, hostNode, record, MiB, GiB } = gpu;
  gpu.use(on);
  const [host, card, kernel] = [mapped(GiB, hostNode(0), [on]), mapped(GiB, device(on), [on]), gpu.replayKernel()];
  const start = record();
  for (let piece = 0; piece < 32; piece++) {
    if (compute) kernel.launch(0, 100 / 32);
    else cu.MemcpyAsync(card, host, 32 * MiB, 0);
    if (piece !== 15) continue;
    cu.CtxSynchronize();
    if (signal) process.kill(process.pid, signal);
    if (idle) gpu.pause();
  }
  cu.CtxSynchronize();
  return gpu.elapsed(start, record());
}

/** What `job` takes to fetch on a dgx1, with the link to itself. */
const ALONE = 2 ** 30 / 11.4e6;

function together(inputs: any[], clock = {}) {
  const { start } = boot('dgx1');
  const participants = inputs.length;
  return inputs.map((input, index) =>
    start(job, { input, sharedClock: { participants, index, startMs: input.startMs, ...clock } }),
  );
}
const timesOf = (inputs: any[]) => Promise.all(together(inputs).map(({ next }) => next()));
const times = (...factors: number[]) => factors.map((factor) => expect.closeTo(factor * ALONE, -0.5));

test('on a shared clock processes compete for links, the same way each time', async () => {
  const inputs = [{ on: 0 }, { on: 1 }, { on: 2 }];
  const first = await timesOf(inputs);
  expect(first).toEqual(times(2, 2, 1));
  expect(await timesOf(inputs)).toEqual(first);
});

test('they compete for a GPU, and only from their start', async () => {
  const both = await timesOf([{ compute: true }, { compute: true }]);
  expect(both).toEqual([expect.closeTo(200, -0.5), expect.closeTo(200, -0.5)]);
  expect(await timesOf([{ on: 0, startMs: ALONE / 2 }, { on: 1 }])).toEqual(times(1.5, 1.5));
});

test('one that is killed holds nobody up', async () => {
  const [, survivor] = together([{ signal: 'SIGKILL' }, { on: 1 }]);
  expect([await survivor.next()]).toEqual(times(1.5));
  expect(await survivor.stderr).toBe('');
});

test('one that is stopped holds nobody up, and later finds that time has passed', async () => {
  const [stopped, other] = together([{ signal: 'SIGSTOP' }, { on: 1, compute: true }]);
  expect(await other.next()).toBeCloseTo(100, 0);
  stopped.child.kill('SIGCONT');
  expect(await stopped.next()).toBeCloseTo(100, 0);
});

test('one that idles or never comes is given up, with a line that says so', async () => {
  const [, other] = together([{ idle: true }, { on: 1 }], { participants: 3, patienceMs: 500 });
  expect(await other.next()).toBeLessThan(1.55 * ALONE);
  expect(await other.stderr).toMatch(/goes on without participant 0/);
});
