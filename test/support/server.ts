// Helpers for tests that use the command line as a user does, on small emulated machines.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { dirname, join } from 'node:path';
import { createInterface } from 'node:readline';
import { expect, onTestFinished, vi } from 'vitest';
import { startDaemon, type ChildSettings } from '../../src/bench/daemon.js';
import { ask } from '../../src/daemon/client.js';
import { emulatorEnvironment, loadMachine, type EmulatorOptions } from '../../src/emulator/index.js';
import { packageRoot } from '../../src/paths.js';
import { MiB } from '../../src/sizes.js';
import { scratchFile } from './replays.js';

export const HUVM = join(packageRoot, 'bin/huvm');
export const JOB = [process.execPath, join(packageRoot, 'test/support/job.js')];

export const machineFile = (more: object = {}): string =>
  scratchFile(
    'machine.json',
    JSON.stringify({
      gpus: [{ count: 3, memory: '256m', contextMemory: '6m' }],
      nvlink: { switchRate: '375GB' },
      ...more,
    }),
  );

export const eventually = <T>(check: () => T | Promise<T>): Promise<T> =>
  vi.waitFor(check, { timeout: 60_000, interval: 50 });

/** A user with a temporary folder of their own, and so with daemons of their own. */
export function user(more: Record<string, string> = {}) {
  const folder = dirname(scratchFile('none'));
  const env = { PATH: process.env.PATH, TMPDIR: folder, ...more };
  // A test's own time limit cannot interrupt this wait.
  const run = (command: string[], extra = {}) =>
    spawnSync(command[0], command.slice(1), { env: { ...env, ...extra }, encoding: 'utf8', timeout: 120_000 });
  function start(command: string[], extra = {}) {
    const child = spawn(command[0], command.slice(1), {
      env: { ...env, ...extra },
      stdio: ['pipe', 'pipe', 'inherit'],
    });
    onTestFinished(() => void child.kill('SIGKILL'));
    const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
    const exited = once(child, 'exit');
    const line = async (): Promise<string> => (await lines.next()).value;
    return {
      child,
      line,
      /** For JOB: has it hold this many MiB. */
      async hold(mebibytes: number) {
        child.stdin.write(`${mebibytes / 4}\n`);
        if ((await line()) === undefined) throw new Error('the job has ended');
      },
      /** For JOB: has it allocate until it is refused, and returns the MiB that it holds. */
      async fill() {
        child.stdin.write('fill\n');
        return 4 * Number(await line());
      },
      async tell(word: 'idle' | 'wake' | 'wait') {
        child.stdin.write(`${word}\n`);
        await line();
      },
      async end() {
        child.stdin.end();
        return (await exited)[0];
      },
    };
  }
  return { folder, run, start };
}

export const configFile = (config: object): string => scratchFile('config.json', JSON.stringify(config));

/** An operator's daemon on an emulated machine, and a user whose jobs go to it. */
export async function server(settings: Partial<ChildSettings> = {}, file = machineFile(), variables = {}) {
  const [machine, socket] = [loadMachine(file), scratchFile('huvm.sock')];
  const onMachine = (options?: EmulatorOptions) => emulatorEnvironment(machine, `${socket}.state`, options);
  const daemon = await startDaemon({
    socket,
    env: { ...onMachine(), ...variables },
    listen: '127.0.0.1:0',
    ...settings,
  });
  onTestFinished(() => daemon.stop());
  const client = user({ HUVM_SOCKET: socket });
  const status = async () => (await ask(socket, 'status'))!;
  return {
    ...{ daemon, socket, machine, onMachine, status, ...client },
    metrics: async () => (await fetch(daemon.metricsUrl!)).text(),
    /** Starts JOB under huvm, and has it hold `mebibytes`. */
    async job(gpu: number, mebibytes: number, flags: string[] = [], env = {}) {
      const job = client.start(
        [HUVM, 'run', '--quiet', '--host-memory=1g', `--gpu=${gpu}`, ...flags, '--', ...JOB],
        env,
      );
      await job.hold(mebibytes);
      const context = async () =>
        (await status()).jobs.flatMap(({ contexts }) => contexts).find(({ pid }) => pid === job.child.pid)!;
      const on = async (donor: number) => (await context()).donors.find((d) => d.gpu === machine.gpus[donor].uuid)!;
      await eventually(async () => expect((await context()).liveBytes).toBe(mebibytes * MiB));
      return { ...job, context, on };
    },
  };
}
