import { z } from 'zod';
import { size } from '../json-file.js';

const MAX_GPUS = 16;

const rate = size.refine((bytes) => bytes >= 1e6, 'a rate is a size a second, at least "1MB" (try "55GB")');
const microseconds = (measured: number) => z.number().min(0).max(1e6).default(measured);
const index = z.int().min(0).lt(MAX_GPUS);

/** Every default in this file is a figure of an H200. */
const gpuGroup = z.strictObject({
  count: z.int().min(1).max(MAX_GPUS).default(1),
  name: z
    .string()
    .regex(/^[!-~][ -~]{0,62}$/, 'expected 1 to 63 printable ASCII characters')
    .default('Emulated GPU'),
  memory: size,
  contextMemory: size.default(0),
  hostRate: rate.default(55e9),
  duplexRate: rate.default(90e9),
  copyRate: rate.default(1943e9),
  numaNode: index.default(0),
  pcieSwitch: index.optional(),
  exclusive: z.boolean().default(false),
  mig: z.boolean().default(false),
});

const costs = z.strictObject({
  launch: microseconds(3),
  copy: microseconds(3.6),
  event: microseconds(1),
  copyLatency: microseconds(4),
  create: microseconds(16),
  map: microseconds(1),
  setAccess: microseconds(41),
  setAccessDuringCopyIn: microseconds(55),
  setAccessDuringCopyOut: microseconds(1000),
  unmap: microseconds(25),
  releasePerMiB: microseconds(0.6),
  mapHostPerMiB: microseconds(12),
  pinPerMiB: microseconds(318),
  hostAllocPerMiB: microseconds(552),
});

const nvlink = z.strictObject({
  switchRate: rate.optional(),
  linkRate: rate.default(25e9),
  links: z.array(z.string().regex(/^[-0-9]+$/, 'expected a row such as "-120"')).optional(),
});

const file = z.strictObject({
  gpus: z.array(gpuGroup).min(1),
  nvlink: nvlink.optional(),
  hostMemory: size.default(2 ** 41),
  mapsHostMemory: z.boolean().default(true),
  hostMemoryRate: rate.default(200e9),
  driverVersion: z
    .string()
    .regex(/^\d{1,4}(\.\d{1,4}){1,2}$/, 'expected a version such as "580.65.06"')
    .default('580.65.06'),
  cudaVersion: z.int().min(1000).max(99_990).default(13_000),
  costs: costs.prefault({}),
});
type MachineFile = z.output<typeof file>;

/** Sizes are bytes. Rates are bytes a second in each direction, except `duplexRate`, which is both together. */
export interface Gpu extends Omit<z.output<typeof gpuGroup>, 'count' | 'pcieSwitch'> {
  uuid: string;
  /** GPUs with the same number share one link to the host. */
  pcieSwitch: number;
  /** NVLink to each GPU of the machine; 0 where there is none. */
  peerRates: number[];
  /** The number of direct NVLinks to each GPU of the machine; all 0 on an NVSwitch. */
  peerLinks: number[];
}

export interface Machine extends Omit<MachineFile, 'gpus' | 'nvlink'> {
  name: string;
  gpus: Gpu[];
  /** What each GPU can send to, and receive from, all others together; 0 without an NVSwitch. */
  switchRate: number;
}

function checkTopology({ gpus, nvlink }: MachineFile, context: z.RefinementCtx): void {
  const refuse = (message: string, ...path: (string | number)[]): void => {
    context.addIssue({ code: 'custom', message, path });
  };
  const count = gpus.reduce((sum, group) => sum + group.count, 0);
  if (count > MAX_GPUS) refuse(`a machine has at most ${MAX_GPUS} GPUs`, 'gpus');
  if (!nvlink) return;
  const { switchRate, links } = nvlink;
  if (!switchRate === !links) refuse('expected either "switchRate" or "links"', 'nvlink');
  if (links && links.length !== count) refuse(`expected ${count} rows, one for each GPU`, 'nvlink', 'links');
  links?.forEach((row, i) => {
    const column = links.map((other) => other[i]).join('');
    if (row.length !== count || row.indexOf('-') !== i || row.lastIndexOf('-') !== i) {
      refuse(`expected a digit for each of the ${count} GPUs, and "-" for the GPU itself`, 'nvlink', 'links', i);
    } else if (row !== column) {
      refuse('links go both ways, so this row must equal its column', 'nvlink', 'links', i);
    }
  });
}

function expand({ gpus: groups, nvlink, ...rest }: MachineFile): Omit<Machine, 'name'> {
  const switchRate = nvlink?.switchRate ?? 0;
  const all = groups.flatMap(({ count, ...gpu }) => Array.from({ length: count }, () => gpu));
  const gpus = all.map((gpu, i) => {
    const peerLinks = all.map((_, j) => (i === j ? 0 : Number(nvlink?.links?.[i]?.[j] ?? 0)));
    return {
      ...gpu,
      uuid: `GPU-${i.toString(16)}e0a1a7e-0000-4000-8000-${i.toString(16).padStart(12, '0')}`,
      pcieSwitch: gpu.pcieSwitch ?? MAX_GPUS + i,
      peerLinks,
      peerRates: peerLinks.map((links, j) => (i === j ? 0 : switchRate || links * (nvlink?.linkRate ?? 0))),
    };
  });
  return { ...rest, gpus, switchRate };
}

export const machineSchema = file.superRefine(checkTopology).transform(expand);
