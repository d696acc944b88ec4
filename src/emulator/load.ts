import { basename, join } from 'node:path';
import { readJsonFile } from '../json-file.js';
import { packageRoot } from '../paths.js';
import { machineSchema, type Machine } from './machine.js';

export const builtInMachines = ['h200', 'hgx-h200', 'dgx1'];

/** Reads a built-in machine by its name, or a machine file. */
export function loadMachine(nameOrFile: string): Machine {
  const builtIn = builtInMachines.includes(nameOrFile);
  const path = builtIn ? join(packageRoot, 'src/emulator/machines', `${nameOrFile}.json`) : nameOrFile;
  const machine = readJsonFile(path, machineSchema, 'machine', `built in: ${builtInMachines.join(', ')}`);
  return { name: basename(path, '.json'), ...machine };
}
