// Brings the dependencies, the native part and dist/ up to date. It needs nothing but Node to start, so that
// `npm start` and `npm test` work on a fresh clone, and it says nothing when there is nothing to do.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';
import { join, resolve } from 'node:path';

process.chdir(join(import.meta.dirname, '..'));
process.env.CMAKE_BUILD_PARALLEL_LEVEL ??= String(availableParallelism());

const readJson = (path) => JSON.parse(readFileSync(path, 'utf8'));
const tool = (path) => [process.execPath, createRequire(import.meta.url).resolve(path)];

/** Everything goes to stderr, because `npm pack` prints its result on stdout. */
async function step(title, [command, ...args]) {
  const notice = setTimeout(() => console.error(`huvm: ${title}...`), 2500);
  const child = spawn(command, args, { stdio: ['ignore', 'pipe', 'pipe'] });
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (output += text));
  const [status] = await once(child, 'close');
  clearTimeout(notice);
  if (status !== 0 || output.includes('warning:')) console.error(output);
  if (status !== 0) {
    console.error(`huvm: ${title} failed`);
    process.exit(1);
  }
}

function dependenciesAreInstalled() {
  return Object.entries(readJson('package-lock.json').packages).every(([folder, { version, optional }]) => {
    const manifest = join(folder, 'package.json');
    return optional || (existsSync(manifest) && readJson(manifest).version === version);
  });
}

// An installed package has no lock file. It comes with dist/ built, and npm has fetched its dependencies.
if (existsSync('package-lock.json')) {
  // When npm installs from a git URL, its own settings reach this script and would leave the compiler out.
  const settings = ['--include=dev', '--global=false', '--ignore-scripts', '--no-audit', '--no-fund'];
  if (!dependenciesAreInstalled()) await step('installing dependencies', ['npm', 'ci', ...settings]);
  await step('compiling TypeScript', tool('typescript/bin/tsc'));
}

// cmake-js trusts any folder with a cache: one that was moved, failed to configure, or lacks the addon (plain CMake).
const commands = 'build/compile_commands.json';
if (!existsSync(commands) || !readJson(commands).some(({ file }) => file === resolve('native/addon/addon.cpp'))) {
  rmSync('build', { recursive: true, force: true });
}
await step('building the native part (it needs CMake and a C++20 compiler)', [
  ...tool('cmake-js/bin/cmake-js'),
  'build',
]);
