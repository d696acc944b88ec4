// The few calls of libcuda.so.1 that huvm's own CUDA programs make. Addresses and handles are plain numbers: user
// addresses have 47 bits.
import koffi from 'koffi';
import { messageOf, UserError } from '../errors.js';

/** A parameter is an int, an unsigned, a 64-bit number, a text, or the memory of a typed array. */
const TYPES = { i: 'int', u: 'uint32_t', n: 'uint64_t', s: 'const char *', p: 'void *' } as const;

interface Values {
  i: number;
  u: number;
  n: number;
  s: string;
  p: ArrayBufferView | null;
}

/** One row for each call, by its exported name. A leading `>` is a first parameter that receives the result. */
const CALLS = {
  cuInit: 'u',
  cuGetErrorName: 'ip',
  cuDeviceGetCount: '>',
  cuDeviceGet: '>i',
  cuDeviceGetAttribute: '>ii',
  cuDeviceGetName: 'pii',
  cuDeviceGetUuid_v2: 'pi',
  cuDeviceGetDefaultMemPool: '>i',
  cuDevicePrimaryCtxRetain: '>i',
  cuCtxSetCurrent: 'n',
  cuCtxSynchronize: '',
  cuModuleLoadData: '>s',
  cuModuleGetFunction: '>ns',
  cuLaunchKernel: 'nuuuuuuunpp',
  cuMemGetInfo_v2: '>p',
  cuMemAlloc_v2: '>n',
  cuMemFree_v2: 'n',
  cuMemAllocAsync: '>nn',
  cuMemFreeAsync: 'nn',
  cuMemPoolSetAttribute: 'nip',
  cuMemHostAlloc: '>nu',
  cuMemCreate: '>npn',
  cuMemRelease: 'n',
  cuMemAddressReserve: '>nnnn',
  cuMemMap: 'nnnnn',
  cuMemUnmap: 'nn',
  cuMemSetAccess: 'nnpn',
  cuMemcpyAsync: 'nnnn',
  cuStreamCreate: '>u',
  cuStreamWaitEvent: 'nnu',
  cuEventCreate: '>u',
  cuEventRecord: 'nn',
  cuEventSynchronize: 'n',
  cuEventElapsedTime: 'pnn',
} as const;

type Arguments<Row> = Row extends `${infer First extends keyof Values}${infer Rest}`
  ? [Values[First], ...Arguments<Rest>]
  : [];
type Call<Row> = Row extends `>${infer Rest}`
  ? (...args: Arguments<Rest>) => number
  : (...args: Arguments<Row>) => void;

/** Each call throws a `UserError` when it fails. */
export type Driver = { [Name in keyof typeof CALLS]: Call<(typeof CALLS)[Name]> };

type NativeFunction = (...args: unknown[]) => number;

function openLibrary(): ReturnType<typeof koffi.load> {
  // The driver compiles PTX on the caller's stack, and koffi's own is small.
  koffi.config({ ...koffi.config(), sync_stack_size: 16 * 1024 * 1024 });
  try {
    return koffi.load('libcuda.so.1');
  } catch (error) {
    throw new UserError(`no NVIDIA driver (without a GPU, use --emulate h200): ${messageOf(error)}`, { cause: error });
  }
}

/** Loads the driver and calls `cuInit`. Call it once in a process, before any other use of koffi. */
export function loadDriver(): Driver {
  const library = openLibrary();
  const result = new Uint32Array(new ArrayBuffer(8));

  function bind(name: string, row: string): NativeFunction {
    const types = row.split('').map((letter) => (letter === '>' ? TYPES.p : TYPES[letter as keyof Values]));
    // Found at the first call, so that a driver that lacks a call serves the programs that do not make it.
    let native: NativeFunction | undefined;
    return (...args) => {
      native ??= library.func(name, 'int', types) as NativeFunction;
      result.fill(0);
      const status = row.startsWith('>') ? native(result, ...args) : native(...args);
      if (status !== 0) throw new UserError(`${name} failed: ${name === 'cuGetErrorName' ? status : describe(status)}`);
      return result[0] + result[1] * 2 ** 32;
    };
  }

  function describe(status: number): string {
    const text = new BigUint64Array(1);
    try {
      driver.cuGetErrorName(status, text);
      return koffi.decode(text, TYPES.s) as string;
    } catch {
      return `CUDA error ${status}`;
    }
  }

  const rows = Object.entries(CALLS).map(([name, row]) => [name, bind(name, row)]);
  const driver = Object.fromEntries(rows) as Driver;
  driver.cuInit(0);
  return driver;
}

/** Makes a device's primary context current, and returns the device. */
export function useDevice(driver: Driver, ordinal: number): number {
  const device = driver.cuDeviceGet(ordinal);
  driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(device));
  return device;
}

export function deviceName(driver: Driver, device: number): string {
  const name = Buffer.alloc(256);
  driver.cuDeviceGetName(name, name.length, device);
  return name.toString('utf8', 0, name.indexOf(0));
}

/** As NVML writes it. */
export function deviceUuid(driver: Driver, device: number): string {
  const uuid = Buffer.alloc(16);
  driver.cuDeviceGetUuid_v2(uuid, device);
  return uuid.toString('hex').replace(/(.{8})(.{4})(.{4})(.{4})/, 'GPU-$1-$2-$3-$4-');
}

/** Pinned host memory that the GPU can reach at the same address. */
export function allocatePinned(driver: Driver, bytes: number): { address: number; memory: ArrayBuffer } {
  const portableAndMapped = 3;
  const address = driver.cuMemHostAlloc(bytes, portableAndMapped);
  return { address, memory: koffi.view(BigInt(address), bytes) };
}

/** Returns a function that gives the milliseconds since its last call, on the GPU's clock and in the null stream. */
export function startStopwatch(driver: Driver): () => number {
  let [start, end] = [driver.cuEventCreate(0), driver.cuEventCreate(0)];
  const elapsed = new Float32Array(1);
  driver.cuEventRecord(start, 0);
  return () => {
    driver.cuEventRecord(end, 0);
    driver.cuEventSynchronize(end);
    driver.cuEventElapsedTime(elapsed, start, end);
    [start, end] = [end, start];
    return elapsed[0];
  };
}
