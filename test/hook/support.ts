// Runs programs under the real hook, on small emulated machines.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { afterAll, beforeAll, onTestFinished } from 'vitest';
import { compile } from '../../checks/support/compile.js';
import { startDaemon } from '../../src/bench/daemon.js';
import { emulatorEnvironment } from '../../src/emulator/index.js';
import { auditedHookLibrary, packageRoot } from '../../src/paths.js';
import { decodeHookMessage, encodeLeases, encodeSynced, type Hello, type Stats } from '../../src/protocol/messages.js';
import { decodeRecords, type HookRecord } from '../../src/protocol/records.js';
import { readBodies } from '../../src/protocol/wire.js';
import { boot } from '../emulator/machine.js';
import { scratchFile } from '../support/replays.js';

export const MACHINE = { gpus: [{ count: 3, memory: '256m' }], nvlink: { switchRate: '375GB' } };
export const COMPILER = [process.env.CXX ?? 'c++', ['-std=c++20', `-I${join(packageRoot, 'native')}`]] as const;

/** c10::warn. */
export const PYTORCH_WARN = '_ZN3c104warnERKNS_7WarningE';

/** Set by scripts/sanitize, which has built the hook and the emulator with these. */
const SANITIZERS = process.env.HUVM_TEST_SANITIZERS;
export const sanitizerFlags = SANITIZERS ? [`-fsanitize=${SANITIZERS}`, '-fno-sanitize-recover=all'] : [];
export const sanitized = SANITIZERS && {
  // The audit takes the paging mutex after every call, which would hide races.
  LD_PRELOAD: join(packageRoot, `build-${SANITIZERS}/lib/libhuvm${SANITIZERS === 'thread' ? '' : '-audited'}.so`),
  LD_LIBRARY_PATH: join(packageRoot, `build-${SANITIZERS}/emulator`),
  ASAN_OPTIONS: 'verify_asan_link_order=0',
  TSAN_OPTIONS: `suppressions=${join(import.meta.dirname, 'races.txt')}`,
};

/** A job with a budget of 32 MiB, and no daemon unless `more` names one. */
export const hooked = (more: Record<string, string> = {}) => ({
  LD_PRELOAD: auditedHookLibrary,
  HUVM_SOCKET: scratchFile('nobody.sock'),
  HUVM_GPU_MEMORY: '32m',
  HUVM_HOST_MEMORY: '256m',
  ...sanitized,
  ...more,
});

/** An emulated card of 1 GiB with a real daemon, and the environment of a job that is in lockstep with that. */
export async function withDaemon(card: object = {}) {
  const gpu = boot({ gpus: [{ memory: '1g', ...card }] });
  const folder = scratchFile('');
  const socket = join(folder, 'daemon');
  const daemon = await startDaemon({ socket, env: emulatorEnvironment(gpu.machine, join(folder, 'machine')) });
  onTestFinished(() => daemon.stop('SIGKILL'));
  return { gpu, daemon, socket, env: hooked({ HUVM_SOCKET: socket, HUVM_LOCKSTEP: '64', HUVM_HOST_MEMORY: '1g' }) };
}

/** Builds a shared library, for a job to load with `load` of program.js. */
export function sharedLibrary(name: string, source = ''): string {
  const library = scratchFile(name);
  const flags = ['-shared', '-fPIC', `-Wl,-soname,${name}`, '-xc++', '-', '-o', library];
  execFileSync(COMPILER[0], flags, { input: source });
  return library;
}

/** A stand-in for the library of PyTorch's allocators. Its `start` reads their settings, as the real one does. */
export const pytorchAllocator = () =>
  sharedLibrary(
    'libc10_cuda.so',
    'extern "C" char* getenv(const char*); extern "C" char* start() { return getenv("PYTORCH_CUDA_ALLOC_CONF"); }',
  );

/** Builds a program before the file's tests. It ends once its input has, and gives what it printed. */
export function compiled(name: string, source = `test/hook/${name}.cpp`) {
  const folder = mkdtempSync(join(tmpdir(), 'huvm-test-'));
  const program = join(folder, basename(source, '.cpp'));
  beforeAll(() => void compile(source, folder, sanitizerFlags));
  afterAll(() => rmSync(folder, { recursive: true }));
  const start = (args: (string | number)[], env: Record<string, string>) => {
    const child = spawn(program, args.map(String), { env });
    onTestFinished(() => void child.kill('SIGKILL'));
    const ended = Promise.all([once(child, 'close'), text(child.stdout), text(child.stderr)]);
    return async () => {
      child.stdin.end();
      const [[status, signal], stdout, stderr] = await ended;
      return { status: signal ?? status, stderr, ...(stdout && JSON.parse(stdout)) };
    };
  };
  return Object.assign(start, { program });
}

export interface Heard {
  hello?: Hello;
  stats: Stats[];
  records: HookRecord[];
}

/**
 * A stand-in for the daemon, in lockstep with the job so that nothing depends on timers. It grants `leases` at the
 * start, and answers each `sync` with what `advise` gives.
 */
export async function standIn(leases: number[] = [], advise: (heard: Heard) => Buffer[] = () => []) {
  const heard: Heard = { stats: [], records: [] };
  const socket = scratchFile('stand-in.sock');
  const hangUps: Promise<unknown>[] = [];
  const server = createServer((client) => {
    const serve = async () => {
      for await (const body of readBodies(client)) {
        const message = decodeHookMessage(body);
        if (message.type === 'stats') heard.stats.push(message);
        if (message.type === 'records') for (const record of decodeRecords(message.bytes)) heard.records.push(record);
        if (message.type === 'sync') client.write(Buffer.concat([...advise(heard), encodeSynced()]));
        if (message.type !== 'hello') continue;
        heard.hello = message;
        client.write(encodeLeases(leases, 60_000));
      }
    };
    // The hook hangs up on bad messages without reading the rest.
    hangUps.push(serve().catch((error) => /ECONNRESET|EPIPE/.test(error.code) || Promise.reject(error)));
  });
  await once(server.listen(socket), 'listening');
  onTestFinished(() => void server.close());
  return { env: { HUVM_SOCKET: socket, HUVM_LOCKSTEP: '1' }, heard: () => Promise.all(hangUps).then(() => heard) };
}

/** The symbols of the rows of table.h. */
export function hookedNames(): string[] {
  const input = `#include "uvm_hooks/intercept/table.h"
    #define ONE(symbol, ...) symbol
    #define TWO(symbol, suffix, ...) symbol symbol##suffix
    HUVM_HOOKS(ONE, TWO)`;
  const names = execFileSync(COMPILER[0], [...COMPILER[1], '-E', '-P', '-xc++', '-'], { input, encoding: 'utf8' });
  return names.trim().split(/\s+/);
}
