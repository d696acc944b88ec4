// A daemon as the child of a benchmark or a test.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { daemonArguments, whenReady, type DaemonSettings } from '../daemon/process.js';

export interface ChildSettings extends DaemonSettings {
  /** Variables to add, such as those of an emulated machine. */
  env?: Record<string, string>;
}

export interface DaemonProcess {
  pid: number;
  metricsUrl?: string;
  /** The end of its log. */
  log(): string;
  /** Takes all leases back, or grants them again. */
  toggleLending(): void;
  stop(signal?: NodeJS.Signals): Promise<void>;
}

const KEPT_LOG_LENGTH = 64 * 1024;

/** Returns once it listens. */
export async function startDaemon(settings: ChildSettings): Promise<DaemonProcess> {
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
    toggleLending: () => child.kill('SIGUSR2'),
    async stop(signal) {
      child.kill(signal);
      await exited;
    },
  };
}
