// A daemon in a process of its own.
import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { UserError } from '../errors.js';
import { script } from '../paths.js';

export interface DaemonSettings {
  socket: string;
  /** Variables to add, such as those of an emulated machine. */
  env?: Record<string, string>;
  /** Indexes or UUIDs. All GPUs by default. */
  lendGpus?: string[];
  headroom?: number;
  maxLease?: number;
  /** HOST:PORT for /metrics. None by default. */
  listen?: string;
  /** A config file. */
  config?: string;
}

export interface DaemonProcess {
  pid: number;
  metricsUrl?: string;
  /** The end of its log. */
  log(): string;
  stop(signal?: NodeJS.Signals): Promise<void>;
}

const KEPT_LOG_LENGTH = 64 * 1024;

/** The arguments for Node. */
export function daemonArguments({ socket, listen, lendGpus, headroom, maxLease, config }: DaemonSettings): string[] {
  const flags = {
    socket,
    config,
    listen: listen ?? 'none',
    'lend-gpus': lendGpus && (lendGpus.join() || 'none'),
    headroom: headroom && Math.floor(headroom),
    'max-lease': maxLease && Math.floor(maxLease),
  };
  const given = Object.entries(flags).filter(([, value]) => value !== undefined);
  return [script('src/cli/main.js'), 'daemon', ...given.map(([name, value]) => `--${name}=${value}`)];
}

/** The daemon's line on stdout. If it ends instead, the last line of its log is the error. */
export async function whenReady(daemon: ChildProcess, log: () => string): Promise<string> {
  for await (const line of daemon.stdout ?? []) return String(line).trim();
  if (daemon.stderr?.readable) await once(daemon.stderr, 'close');
  const cause = log().trim().split('\n').at(-1) ?? '';
  throw new UserError(cause.replace(/^huvm: /, '') || 'the daemon ended as it started');
}

/** Starts a daemon as a child, and returns once it listens. */
export async function startDaemon(settings: DaemonSettings): Promise<DaemonProcess> {
  const env = { ...process.env, ...settings.env };
  const child = spawn(process.execPath, daemonArguments(settings), { env, stdio: ['ignore', 'pipe', 'pipe'] });
  const stopAtExit = (): boolean => child.kill();
  process.on('exit', stopAtExit);
  const exited = once(child, 'exit').finally(() => process.off('exit', stopAtExit));
  let kept = '';
  child.stderr.on('data', (text) => (kept = `${kept}${text}`.slice(-KEPT_LOG_LENGTH)));
  const log = (): string => kept;
  const ready = await whenReady(child, log);
  return {
    pid: child.pid ?? 0,
    metricsUrl: /metrics at (\S+)$/.exec(ready)?.[1],
    log,
    async stop(signal) {
      child.kill(signal);
      await exited;
    },
  };
}
