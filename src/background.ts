// Processes that work beside a job, and how they tell that it has ended.
import { spawn, type ChildProcess, type StdioOptions } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { addon } from './addon.js';

/**
 * Starts Node as nobody's child, in a session of its own, so that a job's wait() and its terminal's signals pass it by.
 * What is returned is the go-between, which has exited; its pipes lead to the real process.
 */
export async function spawnBackground(
  args: string[],
  options: { env?: NodeJS.ProcessEnv; cwd?: string; stdio: StdioOptions },
): Promise<ChildProcess> {
  // Node hides only the first few of the descriptors that it inherited from its children.
  for (const fd of readdirSync('/proc/self/fd')) addon().setCloseOnExec(Number(fd), true);
  const child = spawn('/bin/sh', ['-c', '"$@" &', 'sh', process.execPath, ...args], { ...options, detached: true });
  // Node discards the output of a child that has exited, unless somebody listens for it.
  const hold = (): void => {};
  for (const pipe of child.stdio) pipe?.on('readable', hold);
  await once(child, 'exit');
  setImmediate(() => child.stdio.forEach((pipe) => pipe?.off('readable', hold)));
  return child;
}

/** Empty where the file is gone or hidden, as those of /proc are at any moment. */
export function readOrEmpty(path: string): string {
  try {
    return readFileSync(path, 'utf8');
  } catch {
    return '';
  }
}

/** The fields of a process's stat file, from its state on. */
function statOf(pid: number): string[] {
  const stat = readOrEmpty(`/proc/${pid}/stat`);
  return stat.slice(stat.lastIndexOf(')') + 2).split(' ');
}

export const isStopped = (pid: number): boolean => statOf(pid)[0] === 'T';

/** Tells a process from a later one with the same pid. Undefined once it has ended, even if nobody has waited for it. */
export function startTimeOf(pid: number): string | undefined {
  const fields = statOf(pid);
  return fields[0] === 'Z' ? undefined : fields[19];
}

export const isRunning = (pid: number, startTime: string | undefined): boolean =>
  startTime !== undefined && startTimeOf(pid) === startTime;

/** Whether a process was started as part of a job that uses the daemon at `socket`. */
export function isJobOf(socket: string, pid: number): boolean {
  const variables = `\0${readOrEmpty(`/proc/${pid}/environ`)}`;
  return variables.includes(`\0HUVM_SOCKET=${socket}\0`) && variables.includes('\0HUVM_JOB=');
}

export const allPids = (): number[] => readdirSync('/proc').map(Number).filter(Number.isInteger);
