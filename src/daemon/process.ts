// What it takes to start a daemon in a process of its own.
import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { UserError } from '../errors.js';
import { script } from '../paths.js';

export interface DaemonSettings {
  socket: string;
  /** Indexes or UUIDs. All GPUs by default. */
  lendGpus?: string[];
  headroom?: number;
  maxLease?: number;
  /** HOST:PORT for /metrics. None by default. */
  listen?: string;
  /** A config file. */
  config?: string;
}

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
