import { expect, test } from 'vitest';
import { boot } from './machine.js';

/** To two or three significant digits. */
const near = (value: number) => expect.closeTo(value, 1 - Math.floor(Math.log10(value)));

/** Runs copies at once, each [device that copies, from, to] with a place a device or "host", and returns their GB/s. */
function copyRates(gpu, { copies, pieceMiB = 1024 }) {
  const { cu, use, mapped, device, hostNode, stream, record, elapsed, get, MiB, GiB } = gpu;
  const jobs = copies.map(([on, ...places]) => {
    use(on);
    const node = get.DeviceGetAttribute(134, on);
    const [from, to] = places.map((place) => mapped(GiB, place === 'host' ? hostNode(node) : device(place), [on]));
    return { on, from, to, queue: stream() };
  });
  const spans = jobs.map(({ on, from, to, queue }) => {
    use(on);
    const start = record(queue);
    for (let at = 0; at < GiB; at += pieceMiB * MiB) cu.MemcpyAsync(to + at, from + at, pieceMiB * MiB, queue);
    return [start, record(queue)];
  });
  return spans.map(([start, end]) => GiB / elapsed(start, end) / 1e6);
}

const fetch = (device: number) => [device, 'host', device];
const evict = (device: number) => [device, device, 'host'];

// prettier-ignore
test.each([
  ['one link', 'h200', [fetch(0)], [55]],
  ['both directions', 'h200', [fetch(0), evict(0)], [45, 45]],
  ['one engine for each direction', 'h200', [fetch(0), fetch(0)], [55, 27.5]],
  ['within the card', 'h200', [[0, 0, 0]], [1943]],
  ['three lanes', 'hgx-h200', [0, 1, 2].map(fetch), [55, 55, 55]],
  ['host memory for each node', 'hgx-h200', [0, 1, 2, 3, 4].map(fetch), [50, 50, 50, 50, 55]],
  ['NVSwitch in both directions', 'hgx-h200', [[0, 1, 0], [0, 0, 1]], [375, 375]],
  ['one NVSwitch port', 'hgx-h200', [[0, 1, 0], [0, 2, 0]], [187.5, 187.5]],
  ["the copying device's own link", 'hgx-h200', [fetch(0), [0, 'host', 1]], [27.5, 27.5]],
  ['one and two NVLinks', 'dgx1', [[0, 1, 0], [0, 3, 0]], [25, 50]],
  ['a shared PCIe switch', 'dgx1', [0, 1, 2].map(fetch), [5.7, 5.7, 11.4]],
])('rates: %s', async (_, machine, copies, expected) => {
  const rates = await boot(machine).run(copyRates, { input: { copies } });
  expected.forEach((rate, i) => expect(Math.abs(rates[i] / rate - 1), `${rates}`).toBeLessThan(0.02));
});

test('small pieces lose some of the link, as measured', async () => {
  const [rate] = await boot('h200').run(copyRates, { input: { copies: [fetch(0)], pieceMiB: 2 } });
  expect(rate).toBeGreaterThan(44);
  expect(rate).toBeLessThan(51);
});

test('calls cost the host what was measured', async () => {
  const seen = await boot('h200').run((gpu) => {
    const { cu, get, mapped, device, hostNode, create, hostTime, access, MiB, GiB } = gpu;
    gpu.use();
    const [card, host, frame] = [gpu.alloc(GiB), mapped(GiB, hostNode(0)), mapped(32 * MiB, device(0))];
    const grantUs = (to, from) => {
      if (to) cu.MemcpyAsync(to, from, GiB, 0);
      const ms = hostTime(() => cu.MemSetAccess(frame, 32 * MiB, access(device(0)), 1));
      cu.CtxSynchronize();
      return Math.round(ms * 1000);
    };
    return {
      grant: [grantUs(), grantUs(card, host), grantUs(host, card)],
      pinRate: GiB / hostTime(() => create(GiB, hostNode(0))) / 1e6,
      hostAllocRate: GiB / hostTime(() => get.MemHostAlloc(GiB, 0)) / 1e6,
    };
  });
  expect(seen).toEqual({ grant: [42, 56, 1001], pinRate: near(3.3), hostAllocRate: near(1.9) });
});

test('kernels take turns on a GPU, overlap copies, and are held to the link by host memory', async () => {
  const seen = await boot('h200').run(({ cu, use, alloc, mapped, hostNode, stream, hostTime, replayKernel, GiB }) => {
    use();
    const [{ launch }, card, host] = [replayKernel(), alloc(GiB), mapped(GiB, hostNode(0))];
    const time = (body) => hostTime(() => (body(), cu.CtxSynchronize()));
    return {
      twoStreams: time(() => [10, 20].forEach((ms) => launch(stream(), ms))),
      besideCopy: time(() => (cu.MemcpyAsync(card, host, GiB, stream()), launch(stream(), 25))),
      inPlaceRate: GiB / time(() => launch(0, 1, [host, GiB, 0, 1])) / 1e6,
      fullQueue: hostTime(() => Array.from({ length: 1024 + 50 }, () => launch(0, 1))),
    };
  });
  expect(seen).toEqual({ twoStreams: near(30), besideCopy: near(25), inPlaceRate: near(51), fullQueue: near(50) });
});

test('asking takes no time, yet a polling loop ends', async () => {
  const seen = await boot('h200').run(({ raw, use, record, hostTime, replayKernel }) => {
    use();
    replayKernel().launch(0, 30);
    const done = record();
    return {
      asking: hostTime(() => Array.from({ length: 100 }, () => raw.EventQuery(done))),
      polling: hostTime(() => {
        while (raw.EventQuery(done) !== 0);
      }),
    };
  });
  expect(seen).toEqual({ asking: near(0.001), polling: near(30) });
});
