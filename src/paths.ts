import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';

/** This file runs from src/ under the tests and from dist/src/ otherwise, so the root is searched for. */
function findRoot(folder: string): string {
  return existsSync(join(folder, 'package.json')) ? folder : findRoot(dirname(folder));
}

export const packageRoot = findRoot(import.meta.dirname);

/** A compiled script, for starting as a process or a worker: `script('src/cli/main.js')`. */
export const script = (path: string): string => join(packageRoot, 'dist', path);

export const hookLibrary = join(packageRoot, 'build/lib/libhuvm.so');
/** The same hook, which also checks its locks and invariants after every call. */
export const auditedHookLibrary = join(packageRoot, 'build/lib/libhuvm-audited.so');
export const addonLibrary = join(packageRoot, 'build/lib/addon.node');
/** Holds the stand-ins for libcuda.so.1 and libnvidia-ml.so.1, and nothing else. */
export const emulatorFolder = join(packageRoot, 'build/emulator');
