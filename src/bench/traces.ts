import { existsSync, readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { UserError } from '../errors.js';
import { packageRoot } from '../paths.js';

const FOLDER = join(packageRoot, 'bench/traces');

export const traceName = (file: string): string => basename(file).replace(/(\.trace)?(\.gz)?$/, '');

export const bundledTraces = (): string[] => readdirSync(FOLDER).map(traceName).sort();

export function findTrace(nameOrFile: string): string {
  if (bundledTraces().includes(nameOrFile)) return join(FOLDER, `${nameOrFile}.trace.gz`);
  if (existsSync(nameOrFile)) return nameOrFile;
  throw new UserError(`${nameOrFile}: no such file, nor a bundled trace (${bundledTraces().join(', ')})`);
}
