// An emulated machine with a daemon, which runs one seed after another and judges it.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { jobEnvironment } from '../../src/cli/environment.js';
import { emulatorEnvironment, loadMachine, type EmulatorOptions } from '../../src/emulator/index.js';
import { auditedHookLibrary, packageRoot } from '../../src/paths.js';
import { formatSize, MiB } from '../../src/sizes.js';
import { startDaemon, type DaemonProcess } from '../daemon.js';
import { Dice } from '../dice.js';
import type { Machine, MachineOptions, Verdict } from '../sweep.js';
import { Meddler } from './meddler.js';
import { proxy } from './proxy.js';
import { drawFor, type Draw } from './draw.js';

export const PROGRAM = 'bench/faults/program/main.cpp';

interface Outcome {
  /** The exit status or the signal. */
  ending: number | string;
  stderr: string;
  /** What the program printed, if it came to its end. */
  printed?: Record<
    'checked' | 'wrong' | 'refused' | 'steps' | 'diverged' | 'graphLaunches' | 'tablesWritten' | 'tablesFollowed',
    number
  >;
}

function judge(draw: Draw, { ending, stderr, printed }: Outcome, meddler: Meddler): string | undefined {
  const { counts, mostCardBytes } = meddler;
  const garbled = counts['messages garbled'] > 0;
  const mayRefuse = garbled || counts['host limits cut'] > 0 || draw.fail.some(({ call }) => call === 'cuMemCreate');
  if (ending === 'SIGKILL') return 'deadlock';
  // The emulator goes on explaining refusals to the hook's thread after the program's last words.
  const lastWords = stderr.split('\n').findLast((line) => line && !line.startsWith('huvm emulator:'));
  if (ending !== 0 || !printed) return `the program ended with ${ending}: ${lastWords}`;
  if (printed.wrong > 0) return `${printed.wrong} wrong pages`;
  if (printed.refused > 0 && !mayRefuse) return `${printed.refused} allocations were refused for no reason`;
  if (mostCardBytes > draw.hook.gpuMemory) return `the job held ${formatSize(mostCardBytes)}, over its budget`;
  return garbled ? undefined : /going on without the daemon.*/.exec(stderr)?.[0];
}

export class Rig implements Machine {
  private readonly machine = loadMachine(join(packageRoot, 'bench/faults/machine.json'));
  private daemon?: DaemonProcess;

  /** `env` has the last word on the program's variables. */
  constructor(private readonly options: MachineOptions & { env?: Record<string, string> }) {}

  async run(seed: number, emulator: EmulatorOptions = {}): Promise<Verdict> {
    const [socket, front] = ['daemon', 'proxy'].map((name) => join(this.options.folder, name));
    // Leases that hold all of the overflow would leave the host, and the donors' lanes to it, untried.
    const daemon = (this.daemon ??= await startDaemon({ socket, env: this.onMachine(), maxLease: 24 * MiB }));
    const draw = drawFor(seed);
    const meddler = new Meddler(draw, new Dice(`meddler ${seed}`));
    const connections: Promise<void>[] = [];
    const server = createServer((hook) => connections.push(proxy(hook, socket, meddler)));
    await once(server.listen(front), 'listening');
    const outcome = await this.execute(seed, draw, front, emulator);
    server.close();
    await Promise.all(connections);

    const { printed, stderr } = outcome;
    const counts = {
      'pages checked': printed?.checked ?? 0,
      steps: printed?.steps ?? 0,
      'steps diverged': printed?.diverged ?? 0,
      'graph launches': printed?.graphLaunches ?? 0,
      'tables written': printed?.tablesWritten ?? 0,
      'tables followed': printed?.tablesFollowed ?? 0,
      ...meddler.counts,
      'driver calls failed': stderr.split('failed on request').length - 1,
      'allocations refused': printed?.refused ?? 0,
    };
    const failure = judge(draw, outcome, meddler) ?? /planning failed|cut off a client/.exec(daemon.log())?.[0];
    if (!failure) return { counts };
    await this.close();
    return { counts, failure, logs: [JSON.stringify(draw), stderr, daemon.log()].join('\n') };
  }

  /** The next run gets a new daemon. */
  async close(): Promise<void> {
    await this.daemon?.stop('SIGKILL');
    this.daemon = undefined;
  }

  private async execute(seed: number, draw: Draw, socket: string, emulator: EmulatorOptions): Promise<Outcome> {
    const { threads, streams, steps, divergingPercent } = draw.program;
    const env = {
      ...this.onMachine({ seed, fail: draw.fail, explain: true, ...emulator }),
      ...jobEnvironment({ ...draw.hook, socket, job: `seed${seed}`, quiet: true }, {}),
      LD_PRELOAD: auditedHookLibrary,
      ...(draw.lockstep > 0 && { HUVM_LOCKSTEP: String(draw.lockstep) }),
      ...this.options.env,
    };
    const child = spawn(this.options.program, [seed, threads, streams, steps, divergingPercent].map(String), {
      env,
      stdio: ['ignore', 'pipe', 'pipe'],
      timeout: this.options.patienceMs,
      killSignal: 'SIGKILL',
    });
    const kill = (): boolean => child.kill('SIGKILL');
    process.on('exit', kill);
    const [stdout, stderr] = await Promise.all([text(child.stdout), text(child.stderr), once(child, 'close')]);
    process.off('exit', kill);
    const printed = stdout ? (JSON.parse(stdout) as Outcome['printed']) : undefined;
    return { ending: child.signalCode ?? child.exitCode ?? 0, stderr, printed };
  }

  private onMachine(options?: EmulatorOptions): Record<string, string> {
    return emulatorEnvironment(this.machine, join(this.options.folder, 'machine'), options);
  }
}
