// What the tests' programs are given. Every argument of the driver and of NVML is a whole number or a pointer, so no
// call needs a declaration.
import { Buffer } from 'node:buffer';
import { readSync, writeSync } from 'node:fs';
import koffi from 'koffi';

export const MiB = 2 ** 20;
export const GiB = 2 ** 30;

export const tell = (value = null) => writeSync(1, `${JSON.stringify(value)}\n`);
/** Blocks until the test writes a character to stdin, which it returns, or closes it. */
export function pause() {
  const byte = Buffer.alloc(1);
  return byte.toString('latin1', 0, readSync(0, byte));
}
/** A struct or an array of 64-bit fields. */
export const words = (...values) => BigUint64Array.from(values, BigInt);
export const ints = (...values) => Int32Array.from(values);
export const textIn = (buffer) => buffer.toString().split('\0')[0];
export const textAt = (address) => koffi.decode(words(address), 'const char *');

const typeOf = (value) => (typeof value === 'object' ? 'void *' : typeof value === 'string' ? 'str' : 'int64_t');

/** `raw` gives a call's result, `call` throws unless that is 0, and `get` returns what it puts in argument `at`. */
function library(file, prefix, at) {
  const functions = new Map();
  const raw = (name, ...values) => {
    const key = `${name} ${values.map(typeOf)}`;
    if (!functions.has(key)) functions.set(key, koffi.load(file).func(prefix + name, 'int', values.map(typeOf)));
    return functions.get(key)(...values);
  };
  const call = (name, ...values) => {
    const result = raw(name, ...values);
    if (result !== 0) throw new Error(`${prefix}${name} returned ${result}`);
  };
  const get = (name, ...values) => {
    const out = words(0);
    call(name, ...values.toSpliced(at, 0, out));
    return Number(out[0]);
  };
  const each = (method) => new Proxy({}, { get: (_, name) => method.bind(null, name) });
  return { raw: each(raw), call: each(call), get: each(get) };
}

export const { raw, call: cu, get } = library('libcuda.so.1', 'cu', 0);
export const nvml = library('libnvidia-ml.so.1', 'nvml', Infinity);

export const { load } = koffi;
const libc = koffi.load('libc.so.6');
const dlopen = libc.func('uint64_t dlopen(str, int)');
const dlsym = libc.func('uint64_t dlsym(uint64_t, str)');
export const exported = (symbol, file = 'libcuda.so.1') => Number(dlsym(dlopen(file, 1), symbol));
const memmove = libc.func('uint64_t memmove(void *, uint64_t, size_t)');
export const addressOf = (array) => Number(memmove(array, 0, 0));
/** Reads a word as the CPU does. */
export function peek(address) {
  const word = words(0);
  memmove(word, address, 8);
  return Number(word[0]);
}

/** Makes a device's primary context current. */
export function use(device = 0) {
  cu.Init(0);
  const context = get.DevicePrimaryCtxRetain(device);
  cu.CtxSetCurrent(context);
  return context;
}

export const stream = () => get.StreamCreate(1);
export const alloc = (bytes) => get.MemAlloc_v2(bytes);

export function record(on = 0) {
  const event = get.EventCreate(0);
  cu.EventRecord(event, on);
  return event;
}

export function elapsed(start, end) {
  const ms = new Float32Array(1);
  cu.EventSynchronize(end);
  cu.EventElapsedTime(ms, start, end);
  return ms[0];
}

/** The milliseconds that `body` takes the host. */
export function hostTime(body) {
  const idle = stream();
  const start = record(idle);
  body();
  return elapsed(start, record(idle));
}

export function read(address, bytes) {
  const data = Buffer.alloc(bytes);
  cu.MemcpyDtoH_v2(data, address, bytes);
  return data;
}

// Locations, as CUmemLocation has them.
export const device = (ordinal) => [1, ordinal];
export const hostNode = (node) => [3, node];
export const properties = (location) => ints(1, 0, ...location, 0, 0, 0, 0);
export const access = (location, flags = 3) => ints(...location, flags);
export const create = (bytes, location) => get.MemCreate(bytes, properties(location), 0);
export const reserve = (bytes) => get.MemAddressReserve(bytes, 0, 0, 0);

/** Maps new memory for some devices, and returns its address. */
export function mapped(bytes, location, devices = [0]) {
  const address = reserve(bytes);
  const handle = create(bytes, location);
  cu.MemMap(address, bytes, 0, handle, 0);
  cu.MemRelease(handle);
  for (const ordinal of devices) cu.MemSetAccess(address, bytes, access(device(ordinal)), 1);
  return address;
}

/** The replay kernel, in the current context. An entry is [address, bytes, expect, write]. */
export function replayKernel(name = 'huvm_replay_7', { hidesErrors = false, sharedBytes = 0 } = {}) {
  const module = get.ModuleLoadData('ptx');
  const handle = get.ModuleGetFunction(module, name);
  cu.FuncSetAttribute(handle, 8, sharedBytes);
  const errors = get.MemHostAlloc(16, 0);
  // The arguments and then their size. The closures keep all three arrays alive.
  const buffer = words(...Array(3 + 160 * 3).fill(0), 3864);
  const start = addressOf(buffer);
  const extra = words(1, start, 2, start + 3864, 0);
  const pointers = words(start, start + 8, start + 16, start + 24);
  let countsAt = errors;
  const set = (ms, entries) => {
    const fields = entries.flatMap(([address, bytes, expect, write]) => [
      address,
      bytes,
      (BigInt(write) << 32n) + BigInt(expect),
    ]);
    buffer.set(words(hidesErrors ? ~BigInt(countsAt) : countsAt, Math.round(ms * 1e6), entries.length, ...fields));
  };
  const oneThread = [2 ** 32 + 1, 2 ** 32 + 1, 2 ** 32 + 1, 0];
  const cluster = words(4, 2 ** 32 + 1, 1, 0, 0, 0, 0, 0, 0);
  return {
    module,
    handle,
    errors,
    mismatches: () => peek(errors),
    countMismatchesAt: (address) => (countsAt = address),
    launch(on, ms, ...entries) {
      set(ms, entries);
      cu.LaunchKernel(handle, 1, 1, 1, 1, 1, 1, sharedBytes, on, 0, extra);
    },
    /** With clusters of one block, which a kernel needs if its name begins with `clustered`. */
    launchInClusters(on, ms, ...entries) {
      set(ms, entries);
      cu.LaunchKernelEx(words(...oneThread, on, addressOf(cluster), 1), handle, pointers, 0);
    },
    launchMultiDevice(on, ms, ...entries) {
      set(ms, entries);
      cu.LaunchCooperativeKernelMultiDevice(words(handle, ...oneThread, on, addressOf(pointers)), 1, 0);
    },
    /** A CUDA_KERNEL_NODE_PARAMS, which holds until the next use of this kernel. */
    nodeParams(ms, ...entries) {
      set(ms, entries);
      return words(handle, ...oneThread, addressOf(pointers), 0, 0, 0);
    },
  };
}

/** The CUDA_MEMCPY3D of a linear copy between unified addresses. */
export function copyParams(to, from, bytes) {
  const side = (address) => [0, 0, 0, 0, 4, 0, address, 0, 0, 0, 0];
  return words(...side(from), ...side(to), bytes, 1, 1);
}

/** The CUDA_MEMCPY2D of one row between unified addresses. */
export function rowParams(to, from, bytes) {
  const side = (address) => [0, 0, 4, 0, address, 0, bytes];
  return words(...side(from), ...side(to), bytes, 1);
}

/** The CUDA_MEMSET_NODE_PARAMS that sets bytes. */
export const memsetParams = (to, value, bytes) => words(to, 0, 2 ** 32 + value, bytes, 1);

/** Returns the graph of what `body` queues. The modes are 0 for global, 1 for thread-local and 2 for relaxed. */
export function capture(on, body, mode = 0) {
  const graph = words(0);
  cu.StreamBeginCapture_v2(on, mode);
  body();
  cu.StreamEndCapture(on, graph);
  return Number(graph[0]);
}

export const instantiate = (graph) => get.GraphInstantiateWithFlags(graph, 0);

export function nodesOf(graph) {
  const count = words(0);
  cu.GraphGetNodes(graph, 0, count);
  const nodes = new BigUint64Array(Number(count[0]));
  if (nodes.length > 0) cu.GraphGetNodes(graph, nodes, count);
  return Array.from(nodes, Number);
}
