import type { Machine } from '../src/emulator/index.js';
import { UserError } from '../src/errors.js';
import { script } from '../src/paths.js';
import { Nvml } from '../src/peer/nvml.js';
import { topologyOf } from '../src/peer/topology.js';
import { execute } from './testbed.js';

/** The GPU that jobs run on: the first that they can see. */
export interface Card {
  name: string;
  uuid: string;
  freeBytes: number;
  /** Bytes a second, in each direction. */
  hostRate: number;
}

/** A real card is asked by another process, so that this one holds no context on it. */
export async function findCard(machine?: Machine): Promise<Card> {
  if (machine) {
    const [{ name, uuid, memory, contextMemory, hostRate }] = machine.gpus;
    return { name, uuid, freeBytes: memory - contextMemory, hostRate };
  }
  const { failure, lines, stderr } = await execute({ command: [process.execPath, script('bench/probe.js')] });
  if (failure) throw new UserError(stderr.trim() || `the probe of the GPU ${failure}`);
  return JSON.parse(lines[0]) as Card;
}

/** The UUIDs of the GPUs that have a link to the card, the fastest first. */
export function findNeighbours(card: Card, machine?: Machine): string[] {
  const gpus = machine?.gpus ?? topologyOf(new Nvml().devices);
  const rates = gpus.find(({ uuid }) => uuid === card.uuid)?.peerRates ?? [];
  return gpus
    .map(({ uuid }, index) => ({ uuid, rate: rates[index] }))
    .filter(({ rate }) => rate > 0)
    .sort((a, b) => b.rate - a.rate)
    .map(({ uuid }) => uuid);
}
