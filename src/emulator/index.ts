export { emulatorEnvironment, type EmulatorOptions, type SharedClock } from './environment.js';
export { builtInMachines, loadMachine } from './load.js';
export type { Gpu, Machine } from './machine.js';
