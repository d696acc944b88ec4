// A machine, real or emulated, with a daemon of its own, on which jobs run and are listened to.
import { spawn, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { constants, tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { jobEnvironment } from '../src/cli/environment.js';
import { emulatorEnvironment, type EmulatorOptions, type Machine } from '../src/emulator/index.js';
import { messageOf, UserError } from '../src/errors.js';
import { listenForHooks, type Recording } from '../src/trace/recording.js';
import { startDaemon } from './daemon.js';

export interface Site {
  /** Without one, jobs run on the real GPU. */
  machine?: Machine;
  emulator?: EmulatorOptions;
  /** The UUIDs of the GPUs that may lend (default: all), and the most that each lends. */
  donorGpus?: string[];
  spareBytes?: number;
  /** Jobs on an emulated machine then do not wait for the daemon, as on a real one, and runs do not repeat exactly. */
  realTime?: boolean;
}

export interface Job {
  command: string[];
  env?: Record<string, string>;
  /** Without these the job runs natively, with no hook. */
  hook?: Omit<Parameters<typeof jobEnvironment>[0], 'socket'>;
  /** Whether to keep the hook's records, and whether these should hold the time of every launch and copy. */
  listen?: 'plain' | 'timed';
  /** Called with each line of output, as it comes. */
  onLine?: (line: string, child: ChildProcessWithoutNullStreams) => void;
  signal?: AbortSignal;
  /** For a job that competes with others on an emulated machine. */
  sharedClock?: EmulatorOptions['sharedClock'];
}

export interface Outcome {
  /** How it ended, unless that was exit status 0. */
  failure?: string;
  lines: string[];
  stderr: string;
  /** Of the job's busiest context. */
  recording?: Recording;
}

const MAX_KEPT_LINES = 10_000;
const MAX_KEPT_STDERR = 1024 * 1024;

/** Has an interrupted benchmark end its jobs and daemons, and remove its files. */
export function cleanUpOnSignals(): void {
  process.setMaxListeners(0);
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
    process.on(signal, () => process.exit(128 + constants.signals[signal]));
  }
}

/** Runs a job to its end, in this process's environment and `job.env`. */
export function execute({ command, env, onLine, signal }: Job): Promise<Outcome> {
  return new Promise((resolve, reject) => {
    const child = spawn(command[0], command.slice(1), {
      env: { ...process.env, ...env },
      signal,
      killSignal: 'SIGKILL',
    });
    const kill = (): boolean => child.kill('SIGKILL');
    process.prependListener('exit', kill);
    const outcome: Outcome = { lines: [], stderr: '' };
    child.stdin.on('error', () => child.stdin.destroy());
    if (!onLine) child.stdin.end();
    createInterface(child.stdout).on('line', (line) => {
      if (outcome.lines.push(line) > MAX_KEPT_LINES) outcome.lines.shift();
      onLine?.(line, child);
    });
    child.stderr.setEncoding('utf8').on('data', (text: string) => {
      outcome.stderr = (outcome.stderr + text).slice(-MAX_KEPT_STDERR);
    });
    child.on('error', (error) => {
      if (!signal?.aborted) reject(new UserError(`cannot run ${command[0]}: ${error.message}`));
    });
    // The children of a job that was killed may keep its output open.
    child.on('exit', () => signal?.aborted && [child.stdout, child.stderr].map((stream) => stream.destroy()));
    child.on('close', (status, killedBy) => {
      process.off('exit', kill);
      const ending = signal?.aborted
        ? 'was stopped'
        : killedBy
          ? `died of ${killedBy}`
          : `exited with status ${status}`;
      const lastWords = outcome.stderr.trim().split('\n').at(-1);
      resolve(status === 0 ? outcome : { ...outcome, failure: lastWords ? `${ending}: ${lastWords}` : ending });
    });
  });
}

export class Testbed {
  private readonly folder = mkdtempSync(join(tmpdir(), 'huvm-bench-'));
  readonly socket = join(this.folder, 'daemon');
  private started?: ReturnType<typeof startDaemon>;
  private jobs = 0;

  private constructor(private readonly site: Site) {}

  static async with<T>(site: Site, use: (testbed: Testbed) => Promise<T>): Promise<T> {
    const testbed = new Testbed(site);
    const remove = (): void => rmSync(testbed.folder, { recursive: true, force: true });
    process.on('exit', remove);
    try {
      return await use(testbed);
    } finally {
      await testbed.started?.then((daemon) => daemon.stop(), messageOf);
      process.off('exit', remove);
      remove();
    }
  }

  /** Started by the first job that needs it. */
  daemon(): ReturnType<typeof startDaemon> {
    const { donorGpus, spareBytes } = this.site;
    return (this.started ??= startDaemon({
      socket: this.socket,
      env: this.machineVariables(),
      lendGpus: donorGpus,
      maxLease: spareBytes,
    }));
  }

  async restartDaemon(): Promise<void> {
    await (await this.daemon()).stop('SIGKILL');
    this.started = undefined;
    await this.daemon();
  }

  async run(job: Job): Promise<Outcome> {
    const name = `job${this.jobs++}`;
    const env = { ...this.machineVariables(job.sharedClock), ...job.env };
    if (!job.hook) return execute({ ...job, env });

    const { machine, donorGpus } = this.site;
    await this.daemon();
    // The hook's default would be a share of the real machine's memory, which an emulated job does not use.
    const hostMemory = machine && Math.floor(machine.hostMemory * 0.75);
    const lockstep = machine && !this.site.realTime ? { HUVM_LOCKSTEP: '1' } : {};
    const options = { socket: this.socket, job: name, hostMemory, donorGpus, ...job.hook };
    Object.assign(env, jobEnvironment(options, { ...process.env, ...env }), lockstep);
    if (!job.listen) return execute({ ...job, env });

    let recording: Recording | undefined;
    env.HUVM_RECORDER = join(this.folder, name);
    if (job.listen === 'timed') env.HUVM_RECORDER_TIMED = '1';
    const close = await listenForHooks(env.HUVM_RECORDER, (heard) => {
      if (!recording || heard.records.length > recording.records.length) recording = heard;
    });
    const outcome = await execute({ ...job, env }).finally(close);
    return { ...outcome, recording };
  }

  private machineVariables(sharedClock?: Job['sharedClock']): Record<string, string> {
    const { machine, emulator } = this.site;
    return machine ? emulatorEnvironment(machine, join(this.folder, 'machine'), { sharedClock, ...emulator }) : {};
  }
}
