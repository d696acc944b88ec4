export { emulatorEnvironment, type EmulatorOptions } from './environment.js';
export { builtInMachines, loadMachine } from './load.js';
export type { Machine } from './machine.js';
