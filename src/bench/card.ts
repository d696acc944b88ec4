import type { Machine } from '../emulator/index.js';
import { UserError } from '../errors.js';
import { script } from '../paths.js';
import { Nvml } from '../peer/nvml.js';
import { type Gpu, topologyOf } from '../peer/topology.js';
import { execute } from './child.js';

/** The GPU that a job runs on. */
export interface Card {
  name: string;
  uuid: string;
  freeBytes: number;
  /** Bytes a second, in each direction. */
  hostRate: number;
}

/** By default the first GPU. A real card is asked by another process, so that this one holds no context on it. */
export async function findCard(machine?: Machine, wanted?: string): Promise<Card> {
  if (machine) {
    const { name, uuid, memory, contextMemory, hostRate } =
      machine.gpus.find((gpu) => gpu.uuid === wanted) ?? machine.gpus[0];
    return { name, uuid, freeBytes: memory - contextMemory, hostRate };
  }
  const env = wanted === undefined ? undefined : { CUDA_VISIBLE_DEVICES: wanted };
  const { failure, lines, stderr } = await execute({ command: [process.execPath, script('src/bench/probe.js')], env });
  if (failure) throw new UserError(stderr.trim() || `the probe of the GPU ${failure}`);
  return JSON.parse(lines[0]) as Card;
}

/** Returns a reader of the card's free memory, as NVML reports it. */
export function watchFreeBytes(card: Card): () => number {
  const nvml = new Nvml();
  const index = nvml.devices.findIndex(({ uuid }) => uuid === card.uuid);
  return () => nvml.usage(index)?.freeBytes ?? NaN;
}

export const listGpus = (machine?: Machine): Pick<Gpu, 'index' | 'uuid' | 'peerRates'>[] =>
  machine?.gpus.map((gpu, index) => ({ ...gpu, index })) ?? topologyOf(new Nvml().devices);

/** The UUIDs of the GPUs that have a link to the card, the fastest first. */
export function findNeighbours(card: Card, machine?: Machine): string[] {
  const gpus = listGpus(machine);
  const rates = gpus.find(({ uuid }) => uuid === card.uuid)?.peerRates ?? [];
  return gpus
    .filter(({ index }) => rates[index] > 0)
    .sort((a, b) => rates[b.index] - rates[a.index])
    .map(({ uuid }) => uuid);
}
