// Runs one seed after another on an emulated machine, and judges each.
import { once } from 'node:events';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { Child } from '../../src/bench/child.js';
import { Testbed } from '../../src/bench/testbed.js';
import { loadMachine, type EmulatorOptions } from '../../src/emulator/index.js';
import { jobEnvironment } from '../../src/environment.js';
import { auditedHookLibrary, packageRoot } from '../../src/paths.js';
import { formatSize, MiB } from '../../src/sizes.js';
import { Dice } from '../support/dice.js';
import type { Player, PlayerOptions, Verdict } from '../support/sweep.js';
import { drawFor, type Draw, UNKNOWN } from './draw.js';
import { Meddler } from './meddler.js';
import { proxy } from './proxy.js';

export const PROGRAM = 'checks/faults/program/main.cpp';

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

/** The two ends that docs/limits.md gives to a job whose driver fails so. Each needs a failure that was asked for. */
function endsAsDocumented({ fail }: Draw, { ending, stderr }: Outcome): boolean {
  // The hook's probe of host memory need not be the first such call, since a start that fails is made again.
  const mayFailProbe = fail.some(({ call, error }) => call === 'cuMemCreate' && error === UNKNOWN);
  if (ending === 1) return mayFailProbe && /cannot map host memory.*\n(huvm.*\n)*.* failed with 2\n/.test(stderr);
  return ending === 70 && stderr.includes(`failed half way, with CUDA error ${UNKNOWN}`);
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

// Leases that hold all of the overflow would leave the host, and the donors' lanes to it, untried.
const newTestbed = (): Testbed =>
  new Testbed({ machine: loadMachine(join(packageRoot, 'checks/faults/machine.json')), spareBytes: 24 * MiB });

export class Rig implements Player {
  private testbed = newTestbed();

  /** `env` has the last word on the program's variables. */
  constructor(private readonly options: PlayerOptions & { env?: Record<string, string> }) {}

  async run(seed: number, emulator: EmulatorOptions = {}): Promise<Verdict> {
    const daemon = await this.testbed.daemon();
    const { socket } = this.testbed;
    const front = `${socket}-proxy`;
    const draw = drawFor(seed);
    const meddler = new Meddler(draw, new Dice(`meddler ${seed}`));
    const connections: Promise<void>[] = [];
    const server = createServer((hook) => connections.push(proxy(hook, socket, meddler)));
    await once(server.listen(front), 'listening');
    const outcome = await this.execute(seed, draw, front, emulator);
    server.close();
    await Promise.all(connections);

    const { printed, stderr } = outcome;
    const isCutShort = endsAsDocumented(draw, outcome);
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
      ...(isCutShort && { 'runs that a failed call ended, as documented': 1 }),
    };
    const failure =
      (isCutShort ? undefined : judge(draw, outcome, meddler)) ??
      /planning failed|cut off a client/.exec(daemon.log())?.[0];
    if (!failure) return { counts };
    await this.close();
    this.testbed = newTestbed();
    return { counts, failure, logs: [JSON.stringify(draw), stderr, daemon.log()].join('\n') };
  }

  close(): Promise<void> {
    return this.testbed.close('SIGKILL');
  }

  private async execute(seed: number, draw: Draw, socket: string, emulator: EmulatorOptions): Promise<Outcome> {
    const { threads, streams, steps, divergingPercent } = draw.program;
    const env = {
      ...this.testbed.machineVariables({ seed, fail: draw.fail, explain: true, ...emulator }),
      ...jobEnvironment({ ...draw.hook, socket, job: `seed${seed}`, quiet: true }, {}),
      LD_PRELOAD: auditedHookLibrary,
      ...(draw.lockstep > 0 && { HUVM_LOCKSTEP: String(draw.lockstep) }),
      ...this.options.env,
    };
    const command = [this.options.program, seed, threads, streams, steps, divergingPercent].map(String);
    const child = new Child({ command, env, signal: AbortSignal.timeout(this.options.patienceMs) });
    const { lines, stderr } = await child.ended;
    const printed = lines.length > 0 ? (JSON.parse(lines.join('')) as Outcome['printed']) : undefined;
    return { ending: child.ending ?? 0, stderr, printed };
  }
}
