// The one way in which benchmarks and checks run a program: it is listened to, and never outlives them.
import { spawn, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { constants } from 'node:os';
import { createInterface } from 'node:readline';
import { UserError } from '../errors.js';

export interface Program {
  command: string[];
  /** Is added to this process's environment. */
  env?: Record<string, string>;
  /** Called with each line of output, as it comes. Only a program that has this keeps its input open. */
  onLine?: (line: string, child: ChildProcessWithoutNullStreams) => void;
  /** Kills it. */
  signal?: AbortSignal;
}

export interface Exit {
  /** How it ended, unless that was exit status 0. */
  failure?: string;
  /** The end of its output. */
  lines: string[];
  stderr: string;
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

export class Child {
  readonly process: ChildProcessWithoutNullStreams;
  readonly ended: Promise<Exit>;
  stderr = '';
  /** Its exit status or its signal, once it has ended and all of its output has been read. */
  ending?: number | string;

  constructor({ command, env, onLine, signal }: Program) {
    const child = spawn(command[0], command.slice(1), {
      env: { ...process.env, ...env },
      signal,
      killSignal: 'SIGKILL',
    });
    this.process = child;
    const kill = (): boolean => child.kill('SIGKILL');
    process.prependListener('exit', kill);

    const lines: string[] = [];
    child.stdin.on('error', () => child.stdin.destroy());
    if (!onLine) child.stdin.end();
    createInterface(child.stdout).on('line', (line) => {
      if (lines.push(line) > MAX_KEPT_LINES) lines.shift();
      onLine?.(line, child);
    });
    child.stderr.setEncoding('utf8').on('data', (text: string) => {
      this.stderr = (this.stderr + text).slice(-MAX_KEPT_STDERR);
    });
    // The children of a program that was killed may keep its output open.
    child.on('exit', () => signal?.aborted && [child.stdout, child.stderr].map((stream) => stream.destroy()));

    this.ended = new Promise((resolve, reject) => {
      child.on('error', (error) => {
        if (!signal?.aborted) reject(new UserError(`cannot run ${command[0]}: ${error.message}`));
      });
      child.on('close', (status, killedBy) => {
        process.off('exit', kill);
        this.ending = killedBy ?? status ?? undefined;
        const exit = { lines, stderr: this.stderr };
        resolve(status === 0 ? exit : { ...exit, failure: this.describeFailure(signal?.aborted) });
      });
    });
  }

  private describeFailure(wasStopped = false): string {
    const verb = typeof this.ending === 'string' ? 'died of' : 'exited with status';
    const how = wasStopped ? 'was stopped' : `${verb} ${this.ending}`;
    const lastWords = this.stderr.trim().split('\n').at(-1);
    return lastWords ? `${how}: ${lastWords}` : how;
  }
}

/** Runs a program to its end. */
export const execute = (program: Program): Promise<Exit> => new Child(program).ended;
