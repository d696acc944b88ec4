// Running the programs of a cluster, in namespaces that end with the check.
import { spawn, spawnSync, type ChildProcess, type SpawnSyncOptions } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, openSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { cleanUpOnSignals } from '../../src/bench/child.js';
import { messageOf, UserError } from '../../src/errors.js';
import { MiB } from '../../src/sizes.js';

const PATIENCE_MS = 240_000;
const INSIDE = '--inside';

/** Returns its output, and throws if it fails. */
export function run([program, ...args]: string[], options: SpawnSyncOptions = {}): string {
  const result = spawnSync(program, args, { maxBuffer: 64 * MiB, ...options, encoding: 'utf8' });
  if (result.status === 0) return result.stdout;
  throw new UserError(
    `${[program, ...args].join(' ')} failed: ${result.error?.message ?? result.stderr + result.stdout}`,
  );
}

/** Starts a server, whose output goes to NAME.log in the current folder. */
export function start([program, ...args]: string[]): ChildProcess {
  const log = openSync(`${program}.log`, 'a');
  return spawn(program, args, { stdio: ['ignore', log, log] });
}

/** Returns the file's full path. An object is written as JSON, which is YAML too. */
export function write(name: string, content: string | object, mode?: number): string {
  mkdirSync(dirname(name), { recursive: true });
  writeFileSync(name, typeof content === 'string' ? content : JSON.stringify(content), { mode });
  return resolve(name);
}

export function mountEmpty(...folders: string[]): void {
  for (const folder of folders) run(['mount', '--mkdir', '-t', 'tmpfs', '-o', 'mode=755', 'tmpfs', folder]);
}

export const step = (what: string): void => console.error(`... ${what}`);

/** A step of a check: it passes once `look` gives something true, and ends the check if that never happens. */
export async function until<T>(what: string, look: () => T | Promise<T>): Promise<NonNullable<T>> {
  let trouble = '';
  for (const deadline = performance.now() + PATIENCE_MS; performance.now() < deadline; await sleep(500)) {
    try {
      const found = await look();
      if (found) return (verify(what, true), found);
    } catch (error) {
      trouble = ` (${messageOf(error).trim()})`;
    }
  }
  throw new UserError(`FAILED, after ${PATIENCE_MS / 1000} s: ${what}${trouble}`);
}

export function verify(what: string, holds: boolean): void {
  if (!holds) throw new UserError(`FAILED: ${what}`);
  console.log(`ok  ${what}`);
}

/** `advice` says how to get them. */
export function requirePrograms(programs: string[], advice: string): void {
  const missing = programs.filter((program) => spawnSync('sh', ['-c', `command -v ${program}`]).status !== 0);
  if (missing.length > 0) throw new UserError(`this check needs ${missing.join(', ')}. ${advice}`);
}

export interface Check {
  /** Runs first, in a new folder, with the machine's network. */
  outside: () => void | Promise<void>;
  /** Then runs as root in the same folder, with mounts, processes and a network of its own. */
  inside?: () => Promise<void>;
}

async function runInside(): Promise<void> {
  const namespaces = ['--mount', '--net', '--pid', '--uts', '--ipc', '--mount-proc', '--kill-child'];
  // The shell is the namespace's first process, and reaps its orphans.
  const command = ['bash', '-c', '"$@"; exit', 'bash', process.execPath, process.argv[1], INSIDE];
  const child = spawn('unshare', [...namespaces, ...command], { stdio: ['ignore', 'inherit', 'inherit'] });
  process.on('exit', () => child.kill('SIGKILL'));
  const [status] = (await once(child, 'exit')) as [number | null];
  if (status !== 0) throw new UserError('the check has failed');
}

export async function runCheck({ outside, inside }: Check): Promise<never> {
  const isInside = process.argv[2] === INSIDE;
  const folder = isInside ? process.cwd() : mkdtempSync(join(tmpdir(), 'huvm-check-'));
  process.chdir(folder);
  cleanUpOnSignals();
  try {
    if (isInside) {
      run(['hostname', 'node']);
      run(['ip', 'link', 'set', 'lo', 'up']);
      mountEmpty('/run');
      await inside?.();
    } else {
      if (inside && process.getuid?.() !== 0) throw new UserError('this check must run as root');
      await outside();
      if (inside) await runInside();
      rmSync(folder, { recursive: true });
    }
    process.exit(0);
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    const isEmpty = readdirSync(folder).length === 0;
    if (isEmpty) rmSync(folder, { recursive: true });
    console.error(`huvm: ${error.message}${isInside || isEmpty ? '' : `\nIts files and logs are in ${folder}.`}`);
    process.exit(1);
  }
}
