import { execFileSync } from 'node:child_process';
import { basename, join } from 'node:path';
import { emulatorFolder, packageRoot } from '../../src/paths.js';

/** Builds one C++ file of this package, which calls the driver, into `folder`. Returns the program's path. */
export function compile(source: string, folder: string, flags: string[] = []): string {
  const program = join(folder, basename(source, '.cpp'));
  const inputs = [join(packageRoot, source), join(emulatorFolder, 'libcuda.so.1'), '-ldl', '-pthread'];
  const includes = ['', 'native', 'native/uvm_hooks'].map((folder) => `-I${join(packageRoot, folder)}`);
  execFileSync(process.env.CXX ?? 'c++', ['-std=c++20', ...includes, ...flags, ...inputs, '-o', program]);
  return program;
}
