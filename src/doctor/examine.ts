// What huvm finds on this machine, and whether its paths carry data faithfully.
import { totalmem } from 'node:os';
import { Lender } from '../peer/lender.js';
import { Nvml } from '../peer/nvml.js';
import { topologyOf, whyNoPath } from '../peer/topology.js';
import type { Status } from '../protocol/control.js';
import { MiB, PAGE_BYTES } from '../sizes.js';
import { measureCopies, type CopyResult } from './copies.js';

export interface Findings {
  /** False if a copy failed or came back changed, or if none could be tried. */
  ok: boolean;
  driver: string;
  emulated: boolean;
  /** The socket of the daemon that was asked who lends. */
  daemon?: string;
  /** GPUs that the driver counts but that this process may not open. */
  hiddenGpus: number;
  gpus: GpuFindings[];
  host: { totalBytes: number; cgroupLimitBytes?: number; availableBytes: number };
  copies: CopyResult[];
}

export interface GpuFindings {
  index: number;
  uuid: string;
  name: string;
  totalBytes: number;
  freeBytes: number;
  numaNode: number;
  pcieSwitch: number;
  /** Expected from the topology, in bytes a second. */
  hostRate: number;
  /** Why it lends nothing at the moment. */
  notLending?: string;
  /** The other GPUs, each with the reason if this one cannot borrow there. */
  donors: { index: number; rate: number; whyNot?: string }[];
}

const MAX_COPY_BYTES = 32 * MiB;
const HIDDEN = 'it is hidden by CUDA_VISIBLE_DEVICES, a container or a device cgroup';

/** `daemon` is the status of a running daemon, which knows the operator's rules and which processes are huvm's. */
export function examine(daemon: Status | undefined, emulated: boolean): Findings {
  const nvml = new Nvml();
  const gpus = topologyOf(nvml.devices);
  const lender = new Lender(gpus, { lenders: gpus, maxLeaseBytes: Infinity, quotas: {} });
  const usages = gpus.map(({ index }) => nvml.usage(index));
  lender.observe(gpus, usages, () => false);

  const paths = gpus
    .filter((card) => !card.closed)
    .flatMap((card) => [
      { gpu: card.uuid },
      ...gpus.filter((donor) => !whyNoPath(card, donor)).map((donor) => ({ gpu: card.uuid, donor: donor.uuid })),
    ]);
  const smallest = Math.min(...gpus.map(({ totalBytes }) => totalBytes || Infinity));
  const copies = measureCopies(paths, Math.min(MAX_COPY_BYTES, Math.ceil(smallest / 16 / PAGE_BYTES) * PAGE_BYTES));
  const copyOf = (gpu: string, donor?: string): CopyResult | undefined =>
    copies.find((copy) => copy.gpu === gpu && copy.donor === donor);

  const cgroupLimitBytes = process.constrainedMemory();
  return {
    ok: copies.some(({ verified }) => verified) && copies.every(({ error }) => !error),
    driver: nvml.driver,
    emulated,
    daemon: daemon?.socket,
    hiddenGpus: nvml.hiddenDevices,
    gpus: gpus.map((card) => {
      const { index, uuid, name, totalBytes, numaNode, pcieSwitch, hostRate } = card;
      const told = daemon?.gpus.find((gpu) => gpu.uuid === uuid);
      const donors = gpus
        .filter((donor) => donor !== card)
        .map((donor) => ({
          index: donor.index,
          rate: card.peerRates[donor.index],
          whyNot: whyNoPath(card, donor) ?? (copyOf(donor.uuid)?.hidden ? HIDDEN : copyOf(uuid, donor.uuid)?.error),
        }));
      const freeBytes = usages[index]?.freeBytes ?? 0;
      const notLending = told ? told.notLending : lender.whyNotLending(card);
      return { index, uuid, name, totalBytes, freeBytes, numaNode, pcieSwitch, hostRate, notLending, donors };
    }),
    host: {
      totalBytes: totalmem(),
      cgroupLimitBytes: cgroupLimitBytes > 0 && cgroupLimitBytes < totalmem() ? cgroupLimitBytes : undefined,
      availableBytes: process.availableMemory(),
    },
    copies,
  };
}
