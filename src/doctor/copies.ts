import { spawnSync } from 'node:child_process';
import { script } from '../paths.js';

/** Between a GPU and a donor, or else the host. GPUs are given by UUID. */
export interface Path {
  gpu: string;
  donor?: string;
}

export interface CopyResult extends Path {
  verified: boolean;
  /** Bytes a second, out of the GPU and into it. */
  outRate?: number;
  inRate?: number;
  /** CUDA does not show this process one of the GPUs. */
  hidden?: boolean;
  /** Why the driver cannot map host memory, so that jobs page to plain pinned memory. */
  pinnedOnly?: string;
  error?: string;
}

const TIME_LIMIT_MS = 300_000;

export function measureCopies(paths: Path[], bytes: number): CopyResult[] {
  const args = [script('src/doctor/copies-main.js'), JSON.stringify({ paths, bytes })];
  const child = spawnSync(process.execPath, args, { encoding: 'utf8', timeout: TIME_LIMIT_MS, killSignal: 'SIGKILL' });
  const lines = child.stdout.split('\n').slice(0, -1);
  const error = child.error ? 'the copies did not end' : child.stderr.trim() || `the copies died of ${child.signal}`;
  return paths.map((path, at) =>
    lines[at] ? (JSON.parse(lines[at]) as CopyResult) : { ...path, verified: false, error },
  );
}
