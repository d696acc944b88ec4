// What a job's paths to the host can carry, given who else uses the same switches and the same host memory.
import { sum } from '../sum.js';
import type { Gpu } from './topology.js';

/** What the memory of one NUMA node delivers to GPUs. NVML does not say; this is a server of the H100's time. */
const HOST_MEMORY_RATE = 200e9;

/** A job that pages: its card, and the donors whose own links it may use as lanes. */
export interface Route {
  card: Gpu;
  donors: Gpu[];
}

/** The rate of the job's own link, and what each of its donors adds. `others` are the other jobs that page. */
export function laneRates(route: Route, others: Route[]): { hostRate: number; donorRates: number[] } {
  const { card, donors } = route;
  const all = [route, ...others];
  const behind = (gpu: Gpu) => (other: Gpu) => other.pcieSwitch === gpu.pcieSwitch;
  const cards = all.map((job) => job.card);
  const hostRate = card.hostRate / cards.filter(behind(card)).length;

  const lanes = donors.map((donor) => {
    // A link that a job pages over is that job's.
    if (cards.some(behind(donor))) return 0;
    const jobs = all.filter((job) => job.donors.some(behind(donor))).length;
    return Math.min(donor.hostRate / jobs / donors.filter(behind(donor)).length, donor.peerRates[card.index]);
  });
  // All lanes read the memory next to the job's card, which is where its overflow is pinned.
  const memoryRate = HOST_MEMORY_RATE / cards.filter(({ numaNode }) => numaNode === card.numaNode).length;
  const scale = Math.min(1, Math.max(0, memoryRate - hostRate) / (sum(lanes, Number) || 1));
  return { hostRate, donorRates: lanes.map((rate) => rate * scale) };
}
