import { mkdirSync } from 'node:fs';
import { resolve } from 'node:path';
import { emulatorFolder } from '../paths.js';
import type { Machine } from './machine.js';

/** GPUs are given by their index in the machine, whatever CUDA_VISIBLE_DEVICES says. */
export interface EmulatorOptions {
  /** Picks the order in which queued work touches memory. It has no effect on the clock. */
  seed?: number;
  /** Makes cuStreamWaitEvent do nothing, to show that a check for wrong bytes can fail. */
  ignoreWaits?: boolean;
  /** Fails the `nth` call (from 1) of a driver function, named without suffix, with `error` (default: out of memory). */
  fail?: { call: string; nth: number; onwards?: boolean; error?: number }[];
  /** GPUs that silently damage whatever is copied into their memory. */
  corrupt?: number[];
  /** GPUs that fall off the bus, for all processes, once this process's clock has reached `atMs`. */
  lose?: { gpu: number; atMs: number }[];
}

const OUT_OF_MEMORY = 2;

/** The machine and the options as native/emulator/machine.cpp reads them: a keyword and its values on each line. */
function describe(machine: Machine, options: EmulatorOptions): string {
  const lines: (string | number | boolean)[][] = [
    ['driver', machine.driverVersion, machine.cudaVersion],
    ['host', machine.hostMemory, machine.hostMemoryRate],
    ['switch', machine.switchRate],
    ...Object.entries(machine.costs).map((cost) => ['cost', ...cost]),
    ...machine.gpus.flatMap((gpu) => [
      ['gpu', gpu.uuid, gpu.memory, gpu.contextMemory, gpu.numaNode, gpu.pcieSwitch, gpu.exclusive, gpu.mig, gpu.name],
      ['rates', gpu.hostRate, gpu.duplexRate, gpu.copyRate],
      ...gpu.peerRates.map((rate, peer) => ['peer', rate, gpu.peerLinks[peer]]),
    ]),
    ['seed', options.seed ?? 1],
    ['ignoreWaits', options.ignoreWaits ?? false],
    ...(options.fail ?? []).map((f) => ['fail', f.call, f.nth, f.onwards ?? false, f.error ?? OUT_OF_MEMORY]),
    ...(options.corrupt ?? []).map((gpu) => ['corrupt', gpu]),
    ...(options.lose ?? []).map(({ gpu, atMs }) => ['lose', gpu, atMs]),
  ];
  return lines.map((line) => line.join(' ')).join('\n');
}

/** The variables that put a process on an emulated machine. Processes with the same `stateFolder` share one. */
export function emulatorEnvironment(
  machine: Machine,
  stateFolder: string,
  options: EmulatorOptions = {},
): Record<string, string> {
  mkdirSync(stateFolder, { recursive: true, mode: 0o700 });
  const others = (process.env.LD_LIBRARY_PATH ?? '').split(':').filter((path) => path && path !== emulatorFolder);
  return {
    LD_LIBRARY_PATH: [emulatorFolder, ...others].join(':'),
    HUVM_EMULATOR_MACHINE: describe(machine, options),
    HUVM_EMULATOR_STATE: resolve(stateFolder),
  };
}
