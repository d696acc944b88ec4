// Brings the dependencies, the native part and dist/ up to date. It needs nothing but Node to start, so that
// `npm start` and `npm test` work on a fresh clone, and it says nothing when there is nothing to do.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';
import { join, resolve } from 'node:path';

process.chdir(join(import.meta.dirname, '..'));
process.env.CMAKE_BUILD_PARALLEL_LEVEL ??= String(availableParallelism());

const readJson = (path) => JSON.parse(readFileSync(path, 'utf8'));
const tool = (path) => [process.execPath, createRequire(import.meta.url).resolve(path)];

/** Not on stdout, where `npm pack` prints its result. While npm installs, it hides stderr too, but not the terminal. */
function say(line) {
  try {
    if (process.env.npm_lifecycle_event === 'prepare') return writeFileSync('/dev/tty', `\r\x1b[Khuvm: ${line}\n`);
  } catch {
    // There is no terminal.
  }
  console.error(`huvm: ${line}`);
}

async function step(title, [command, ...args]) {
  const child = spawn(command, args, { stdio: ['ignore', 'pipe', 'pipe'] });
  let output = '';
  // CMake's generators start each line with how far they are, as [ 42%] or [42/100].
  const progress = () => output.match(/^\[[ \d%/]+]/gm)?.at(-1) ?? '';
  let notice = setTimeout(function remind() {
    say(`${title}... ${progress()}`.trim());
    notice = setTimeout(remind, 15_000);
  }, 2500);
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

// When npm installs from a git URL, its own settings reach this script and would leave the compiler out.
const settings = ['--include=dev', '--global=false', '--ignore-scripts', '--no-audit', '--no-fund'];
if (!dependenciesAreInstalled()) await step('installing dependencies', ['npm', 'ci', ...settings]);
await step('compiling TypeScript', tool('typescript/bin/tsc'));

// cmake-js trusts any folder with a cache: one that was moved, failed to configure, or lacks the addon (plain CMake).
const commands = 'build/compile_commands.json';
if (!existsSync(commands) || !readJson(commands).some(({ file }) => file === resolve('native/addon/addon.cpp'))) {
  rmSync('build', { recursive: true, force: true });
}
await step('building the native part (it needs CMake and a C++20 compiler)', [
  ...tool('cmake-js/bin/cmake-js'),
  'build',
]);
