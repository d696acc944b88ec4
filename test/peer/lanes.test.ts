import { expect, test } from 'vitest';
import { laneRates } from '../../src/peer/lanes.js';
import type { Gpu } from '../../src/peer/topology.js';

/** Eight GPUs with 50 GB/s to the host, four on each NUMA node. */
const machine = (onEachSwitch: number) =>
  Array.from({ length: 8 }, (_, index) => ({
    index,
    hostRate: 50e9,
    numaNode: index >> 2,
    pcieSwitch: Math.floor(index / onEachSwitch),
    peerRates: Array(8).fill(375e9),
  })) as Gpu[];

/** Each job is its card and then its donors. Returns the first one's own link and its lanes, in GB/s. */
function rates(gpus: Gpu[], ...jobs: number[][]) {
  const [route, ...others] = jobs.map(([card, ...donors]) => ({
    card: gpus[card],
    donors: donors.map((d) => gpus[d]),
  }));
  const { hostRate, donorRates } = laneRates(route, others);
  return [hostRate, ...donorRates].map((rate) => rate / 1e9);
}

test('each donor adds its own link, until host memory is the limit', () => {
  expect(rates(machine(1), [0, 1, 2, 3])).toEqual([50, 50, 50, 50]);
  expect(rates(machine(1), [0, 1, 2, 3, 4, 5, 6])).toEqual([50, 25, 25, 25, 25, 25, 25]);
});

test("donors behind one switch share it, and one behind the job's own adds nothing", () => {
  expect(rates(machine(2), [0, 1, 2, 3, 4])).toEqual([50, 0, 25, 25, 50]);
});

test('borrowers share a lane, and none runs through a donor whose job pages', () => {
  expect(rates(machine(1), [0, 1, 4], [4, 1])).toEqual([50, 25, 0]);
  expect(rates(machine(2), [0], [1])).toEqual([25]);
});
