// What the driver's management library says of the machine. The constants and layouts are those of nvml.h.
import { join } from 'node:path';
import koffi from 'koffi';
import { requireBuilt } from '../addon.js';
import { UserError } from '../errors.js';
import { emulatorFolder } from '../paths.js';

const MIN_DRIVER = 550;
const MAX_LINKS = 18;
const MAX_PROCESSES = 1024;
const TOPOLOGY_MULTIPLE_SWITCHES = 20;
const NVLINK_TO_SWITCH = 2;
const CLOCK_MEMORY = 2;

/** Fields that a card or a virtual machine does not report are undefined. Lists of GPUs are in NVML's order. */
export interface Device {
  uuid: string;
  name: string;
  address?: string;
  totalBytes: number;
  exclusive: boolean;
  mig: boolean;
  pcieGeneration?: number;
  pcieLanes?: number;
  memoryBusBits?: number;
  memoryMHz?: number;
  numaNode: number;
  /** The active NVLinks. `to` is `switch`, or the address of the GPU at the other end. */
  links: { version?: number; to?: string }[];
  peerAccess: boolean[];
  sharesPcieSwitch: boolean[];
}

export interface Usage {
  freeBytes: number;
  /** By pid. A process's bytes include its context, and are 0 where the driver does not say. */
  processes: Map<number, number>;
}

type Argument = number | bigint | ArrayBufferView;

export class Nvml {
  readonly driver: string;
  readonly devices: Device[];
  /** A GPU that a device cgroup hides is counted, but has no handle. */
  readonly hiddenDevices: number = 0;
  private readonly library = openLibrary();
  private readonly functions = new Map<string, ((...args: Argument[]) => unknown) | undefined>();
  private readonly handles: bigint[] = [];

  constructor() {
    const status = this.call('nvmlInit_v2');
    if (status !== 0) throw new UserError(`the NVIDIA driver does not answer (NVML error ${status}; try nvidia-smi)`);
    this.driver = this.text('nvmlSystemGetDriverVersion') ?? 'unknown';
    if (parseInt(this.driver) < MIN_DRIVER) {
      throw new UserError(`NVIDIA driver ${this.driver} is too old: huvm needs ${MIN_DRIVER} or later`);
    }
    for (let index = 0; index < (this.number('nvmlDeviceGetCount_v2') ?? 0); index++) {
      const handle = new BigUint64Array(1);
      if (this.call('nvmlDeviceGetHandleByIndex_v2', index, handle) === 0) this.handles.push(handle[0]);
      else this.hiddenDevices++;
    }
    if (this.handles.length === 0) throw new UserError('the NVIDIA driver shows no GPU (try nvidia-smi)');
    this.devices = this.handles.map((handle) => this.describe(handle));
  }

  /** Undefined for a GPU that no longer answers, or does not say who uses it. */
  usage(index: number): Usage | undefined {
    const handle = this.handles[index];
    const before = this.processes('nvmlDeviceGetComputeRunningProcesses_v3', handle);
    const memory = this.memory(handle);
    const processes = this.processes('nvmlDeviceGetComputeRunningProcesses_v3', handle);
    if (!before || !memory || !processes) return undefined;
    // Memory that was given back between the calls would otherwise count as neither free nor held.
    for (const [pid, bytes] of processes) processes.set(pid, Math.max(bytes, before.get(pid) ?? 0));
    const graphics = this.processes('nvmlDeviceGetGraphicsRunningProcesses_v3', handle) ?? [];
    return { freeBytes: memory.free, processes: new Map([...graphics, ...processes]) };
  }

  private describe(handle: bigint): Device {
    const nodes = new BigUint64Array(1);
    this.call('nvmlDeviceGetMemoryAffinity', handle, 1, nodes, 0);
    const mig = new Uint32Array(1);
    this.call('nvmlDeviceGetMigMode', handle, mig, new Uint32Array(1));
    const ancestor = (other: bigint): number | undefined =>
      other === handle ? 0 : this.number('nvmlDeviceGetTopologyCommonAncestor', handle, other);
    return {
      uuid: this.text('nvmlDeviceGetUUID', handle) ?? '',
      name: this.text('nvmlDeviceGetName', handle) ?? 'unknown',
      address: this.address('nvmlDeviceGetPciInfo_v3', handle),
      totalBytes: this.memory(handle)?.total ?? 0,
      exclusive: Boolean(this.number('nvmlDeviceGetComputeMode', handle)),
      mig: mig[0] !== 0,
      pcieGeneration: this.number('nvmlDeviceGetMaxPcieLinkGeneration', handle),
      pcieLanes: this.number('nvmlDeviceGetMaxPcieLinkWidth', handle),
      memoryBusBits: this.number('nvmlDeviceGetMemoryBusWidth', handle),
      memoryMHz: this.number('nvmlDeviceGetMaxClockInfo', handle, CLOCK_MEMORY),
      numaNode: nodes[0].toString(2).length - 1,
      links: this.links(handle),
      // Capability 0 is reading, and status 0 allows it.
      peerAccess: this.handles.map(
        (other) => other !== handle && !this.number('nvmlDeviceGetP2PStatus', handle, other, 0),
      ),
      sharesPcieSwitch: this.handles.map((other) => (ancestor(other) ?? Infinity) <= TOPOLOGY_MULTIPLE_SWITCHES),
    };
  }

  private links(handle: bigint): Device['links'] {
    return Array.from({ length: MAX_LINKS }, (_, link) => link)
      .filter((link) => this.number('nvmlDeviceGetNvLinkState', handle, link) === 1)
      .map((link) => ({
        version: this.number('nvmlDeviceGetNvLinkVersion', handle, link),
        to:
          this.number('nvmlDeviceGetNvLinkRemoteDeviceType', handle, link) === NVLINK_TO_SWITCH
            ? 'switch'
            : this.address('nvmlDeviceGetNvLinkRemotePciInfo_v2', handle, link),
      }));
  }

  private memory(handle: bigint): { total: number; free: number } | undefined {
    const memory = new BigUint64Array(3);
    if (this.call('nvmlDeviceGetMemoryInfo', handle, memory) !== 0) return undefined;
    return { total: Number(memory[0]), free: Number(memory[1]) };
  }

  private processes(name: string, handle: bigint): Map<number, number> | undefined {
    const count = Uint32Array.of(MAX_PROCESSES);
    const infos = Buffer.allocUnsafe(24 * MAX_PROCESSES);
    if (this.call(name, handle, count, infos) !== 0) return undefined;
    const entry = (at: number): [number, number] => [
      infos.readUInt32LE(24 * at),
      Math.max(0, Number(infos.readBigInt64LE(24 * at + 8))),
    ];
    return new Map(Array.from({ length: count[0] }, (_, at) => entry(at)));
  }

  /** The domain, bus and device of an nvmlPciInfo_t. */
  private address(name: string, ...args: Argument[]): string | undefined {
    const info = new Uint32Array(17);
    return this.call(name, ...args, info) === 0 ? info.subarray(4, 7).join(':') : undefined;
  }

  private number(name: string, ...args: Argument[]): number | undefined {
    const result = new Uint32Array(1);
    return this.call(name, ...args, result) === 0 ? result[0] : undefined;
  }

  private text(name: string, ...args: Argument[]): string | undefined {
    const result = Buffer.alloc(96);
    if (this.call(name, ...args, result, result.length) !== 0) return undefined;
    return result.toString('utf8', 0, result.indexOf(0));
  }

  /** Handles are bigints and other numbers are unsigned, so a call's arguments give its signature. */
  private call(name: string, ...args: Argument[]): number | undefined {
    if (!this.functions.has(name)) {
      const types = args.map((arg) =>
        typeof arg === 'number' ? 'uint32_t' : typeof arg === 'bigint' ? 'uint64_t' : 'void *',
      );
      try {
        this.functions.set(name, this.library.func(name, 'int', types));
      } catch {
        this.functions.set(name, undefined);
      }
    }
    return this.functions.get(name)?.(...args) as number | undefined;
  }
}

function openLibrary(): ReturnType<typeof koffi.load> {
  const name = 'libnvidia-ml.so.1';
  // LD_LIBRARY_PATH is read when a process starts, which is too early for `--emulate`.
  if (process.env.HUVM_EMULATOR_STATE) return koffi.load(requireBuilt(join(emulatorFolder, name)));
  try {
    return koffi.load(name);
  } catch (error) {
    throw new UserError(`no NVIDIA driver: ${name} is missing (without a GPU, try --emulate h200)`, { cause: error });
  }
}
