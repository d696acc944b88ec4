// Plays one script after another on an emulated machine, and judges each.
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { Testbed } from '../../src/bench/testbed.js';
import { ask } from '../../src/daemon/client.js';
import { loadMachine, type EmulatorOptions } from '../../src/emulator/index.js';
import { jobEnvironment } from '../../src/environment.js';
import { UserError } from '../../src/errors.js';
import { packageRoot } from '../../src/paths.js';
import type { Status } from '../../src/protocol/control.js';
import { formatSize, MiB } from '../../src/sizes.js';
import { sum } from '../../src/sum.js';
import type { Player, PlayerOptions, Verdict } from '../support/sweep.js';
import { Job } from './job.js';
import { scriptFor, type Event } from './script.js';

const POLL_MS = 25;
const HOST_LIMIT_BYTES = 1024 * MiB;

export class Playground implements Player {
  private readonly machine = loadMachine(join(packageRoot, 'checks/chaos/machine.json'));
  private testbed = new Testbed({ machine: this.machine });
  private jobs: Job[] = [];
  /** Every status that the daemon gave in this run. */
  private seen: Status[] = [];

  constructor(private readonly options: PlayerOptions) {}

  async run(seed: number, emulator: EmulatorOptions = { seed }): Promise<Verdict> {
    const script = scriptFor(seed);
    [this.jobs, this.seen] = [[], []];
    try {
      await this.testbed.daemon();
      await this.status();
      for (const event of script) await this.perform(event, emulator);
      for (const job of this.jobs.filter(({ ending }) => ending === undefined)) await this.end(job);
      return { counts: this.tally() };
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      const logs = [
        ...script.map((event) => JSON.stringify(event)),
        ...this.jobs.map(({ stderr }, job) => `job ${job}:\n${stderr}`),
        `daemon:\n${(await this.testbed.daemon()).log()}`,
      ];
      await this.close();
      this.testbed = new Testbed({ machine: this.machine });
      return { counts: this.tally(), failure: error.message, logs: logs.join('\n') };
    }
  }

  async close(): Promise<void> {
    for (const job of this.jobs) job.signal('SIGKILL');
    await Promise.all(this.jobs.map(({ ended }) => ended));
    await this.testbed.close('SIGKILL');
  }

  private async perform(event: Event, emulator: EmulatorOptions): Promise<void> {
    switch (event.type) {
      case 'arrive': {
        const env = { ...this.testbed.machineVariables(emulator), CUDA_VISIBLE_DEVICES: String(event.gpu) };
        const donorGpus = this.machine.gpus.map(({ uuid }) => uuid);
        const common = { socket: this.testbed.socket, job: `job${event.job}`, hostMemory: HOST_LIMIT_BYTES, donorGpus };
        const hook = event.settings && jobEnvironment({ ...common, ...event.settings }, env);
        this.jobs[event.job] = new Job(this.options.program, { ...env, ...hook });
        break;
      }
      case 'train':
        this.jobs[event.job].ask(`train ${event.layers} ${event.steps}`);
        break;
      case 'await':
      case 'release':
        await this.finish(this.jobs[event.job]);
        await this.status();
        if (event.type === 'release') await this.finish(this.jobs[event.job], 'release');
        break;
      case 'exit':
        await this.end(this.jobs[event.job]);
        break;
      case 'kill':
        this.jobs[event.job].signal('SIGKILL');
        await this.end(this.jobs[event.job]);
        break;
      case 'stop':
      case 'continue':
        this.jobs[event.job].signal(event.type === 'stop' ? 'SIGSTOP' : 'SIGCONT');
        break;
      case 'sleep':
        await setTimeout(event.ms);
        break;
      case 'revoke':
      case 'grant':
        await this.pauseLending(event.type === 'revoke');
        break;
      case 'drained':
        await this.until('memory left held', () => this.stillBorrowing());
        break;
      case 'restart':
        await this.testbed.restartDaemon();
        break;
      case 'audit':
        await this.until('memory left held', () => this.stillHeld());
    }
  }

  /** Waits until `complaints` has none left. A job that has failed comes before them. */
  private async until(kind: string, complaints: () => Promise<string[]> | string[]): Promise<void> {
    for (const deadline = performance.now() + this.options.patienceMs; ; await setTimeout(POLL_MS)) {
      const late = performance.now() > deadline;
      const left = await complaints();
      const failed = this.jobs.find((job) => job.failed);
      if (failed) {
        const lines = failed.stderr.trim().split('\n');
        const cause = lines.findLast((line) => !line.startsWith('huvm: ')) ?? lines.at(-1);
        throw new UserError(`job ${this.jobs.indexOf(failed)} ended with ${failed.ending}: ${cause}`);
      }
      if (left.length === 0) return;
      if (late) throw new UserError(`${kind}: ${left.join('; ')}`);
    }
  }

  private finish(job: Job, line?: string): Promise<void> {
    if (line) job.ask(line);
    return this.until('deadlock', () => (job.idle ? [] : [`job ${this.jobs.indexOf(job)} does not answer`]));
  }

  private end(job: Job): Promise<void> {
    job.exit();
    return this.until('deadlock', () => (job.ending === undefined ? [`job ${this.jobs.indexOf(job)} stays`] : []));
  }

  private async pauseLending(paused: boolean): Promise<void> {
    (await this.testbed.daemon()).toggleLending();
    return this.until('deadlock', async () => {
      const isPaused = (await this.status()).gpus.some(({ notLending }) => notLending?.includes('paused'));
      return isPaused === paused ? [] : ['the daemon does not act on its signal'];
    });
  }

  private async stillBorrowing(): Promise<string[]> {
    const contexts = (await this.status()).jobs.flatMap((job) => job.contexts);
    return contexts.flatMap(({ pid, donors }) => {
      const job = this.jobs.findIndex((job) => job.process.pid === pid && !job.stopped);
      const bytes = sum(donors, ({ heldBytes }) => heldBytes);
      return job >= 0 && bytes > 0 ? [`job ${job} keeps ${formatSize(bytes)} of revoked leases`] : [];
    });
  }

  /** The machine frees what a dead process held, so this is asked while the jobs that have released still live. */
  private async stillHeld(): Promise<string[]> {
    const { gpus, jobs } = await this.status();
    const complaints = gpus.flatMap(({ index, totalBytes, freeBytes, leasedBytes, lentBytes }) => [
      freeBytes < totalBytes && `${formatSize(totalBytes - freeBytes)} on GPU ${index}`,
      leasedBytes + lentBytes > 0 && `leases on GPU ${index}`,
    ]);
    complaints.push(...jobs.map(({ job }) => `the daemon lists ${job}`));

    const probe = new Job(this.options.program, this.testbed.machineVariables());
    this.jobs.push(probe);
    probe.ask(`pin ${this.machine.hostMemory}`);
    await this.end(probe);
    this.jobs.pop();
    return [...complaints, probe.answers[0] !== 1 && 'pinned host memory'].filter((text) => text !== false);
  }

  private async status(): Promise<Status> {
    const status = await ask(this.testbed.socket, 'status');
    if (!status) throw new UserError('the daemon has died');
    this.seen.push(status);
    return status;
  }

  private tally(): Verdict['counts'] {
    const contexts = this.seen.flatMap(({ jobs }) => jobs.flatMap((job) => job.contexts));
    const loans = contexts.flatMap(({ gpu, donors }) =>
      donors.filter(({ heldBytes }) => heldBytes > 0).map((donor) => ({ from: donor.gpu, to: gpu })),
    );
    const reclaims = this.seen.map(({ gpus }) => sum(gpus, (gpu) => gpu.reclaims));
    return {
      'pages checked': sum(this.jobs, ({ answers }) => sum(answers, Number)),
      'runs seen to borrow': Number(loans.length > 0),
      'runs seen to follow a plan': Number(contexts.some(({ planId }) => planId > 0)),
      'runs seen to reclaim': Number(reclaims.some((count, at) => count > reclaims[at - 1])),
      'runs seen to have a GPU both lend and borrow': Number(
        loans.some(({ from }) => loans.some(({ to }) => to === from)),
      ),
    };
  }
}
