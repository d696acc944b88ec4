// A machine, real or emulated, with a daemon of its own, on which jobs run and are listened to.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { emulatorEnvironment, type EmulatorOptions, type Machine } from '../emulator/index.js';
import { jobEnvironment } from '../environment.js';
import { messageOf } from '../errors.js';
import { listenForHooks, type Recording } from '../trace/recording.js';
import { execute, type Exit, type Program } from './child.js';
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
  /** Whether the daemon serves metrics, on a free port of the loopback address. */
  metrics?: boolean;
}

export interface Job extends Program {
  /** Without these the job runs natively, with no hook. */
  hook?: Omit<Parameters<typeof jobEnvironment>[0], 'socket'>;
  /** Whether to keep the hook's records, and whether these should hold the time of every launch and copy. */
  listen?: 'plain' | 'timed';
  /** For a job that competes with others on an emulated machine. */
  sharedClock?: EmulatorOptions['sharedClock'];
}

export interface Outcome extends Exit {
  /** Of the job's busiest context. */
  recording?: Recording;
}

export class Testbed {
  readonly folder = mkdtempSync(join(tmpdir(), 'huvm-bench-'));
  readonly socket = join(this.folder, 'daemon');
  private started?: ReturnType<typeof startDaemon>;
  private jobs = 0;
  private readonly remove = (): void => rmSync(this.folder, { recursive: true, force: true });

  constructor(private readonly site: Site) {
    process.on('exit', this.remove);
  }

  static async with<T>(site: Site, use: (testbed: Testbed) => Promise<T>): Promise<T> {
    const testbed = new Testbed(site);
    try {
      return await use(testbed);
    } finally {
      await testbed.close();
    }
  }

  /** Stops the daemon, and removes the machine's files. */
  async close(signal?: NodeJS.Signals): Promise<void> {
    await this.started?.then((daemon) => daemon.stop(signal), messageOf);
    process.off('exit', this.remove);
    this.remove();
  }

  /** Started by the first job that needs it. */
  daemon(): ReturnType<typeof startDaemon> {
    const { donorGpus, spareBytes, metrics } = this.site;
    return (this.started ??= startDaemon({
      socket: this.socket,
      env: this.machineVariables(),
      lendGpus: donorGpus,
      maxLease: spareBytes,
      listen: metrics ? '127.0.0.1:0' : undefined,
    }));
  }

  async restartDaemon(): Promise<void> {
    await (await this.daemon()).stop('SIGKILL');
    this.started = undefined;
    await this.daemon();
  }

  async run(job: Job): Promise<Outcome> {
    const name = `job${this.jobs++}`;
    const env = { ...this.machineVariables({ sharedClock: job.sharedClock }), ...job.env };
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

  /** What puts a process on this machine. */
  machineVariables(options?: EmulatorOptions): Record<string, string> {
    const { machine, emulator } = this.site;
    return machine ? emulatorEnvironment(machine, join(this.folder, 'machine'), { ...emulator, ...options }) : {};
  }
}
