// Builds job.cpp, and talks to it.
import { spawn, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { createInterface } from 'node:readline';
import { compile } from '../compile.js';

export const buildJob = (folder: string): string => compile('bench/chaos/job.cpp', folder);

export class Job {
  readonly child: ChildProcessWithoutNullStreams;
  readonly answers: number[] = [];
  stderr = '';
  stopped = false;
  /** Its exit status or its signal, once it has ended. */
  ending?: number | string;
  private asked = 0;
  private plannedEnding?: number | string;

  constructor(program: string, env: Record<string, string>) {
    this.child = spawn(program, { env });
    const kill = (): boolean => this.child.kill('SIGKILL');
    process.prependListener('exit', kill);
    this.child.stdin.on('error', () => this.child.stdin.destroy());
    this.child.stderr.setEncoding('utf8').on('data', (text: string) => (this.stderr += text));
    createInterface(this.child.stdout).on('line', (line) => this.answers.push(Number(line)));
    this.child.on('close', (status, signal) => {
      process.off('exit', kill);
      this.ending = signal ?? status ?? undefined;
    });
  }

  get idle(): boolean {
    return this.answers.length === this.asked;
  }

  /** A job that was killed may have found a wrong page just before. */
  get failed(): boolean {
    return this.ending !== undefined && this.ending !== this.plannedEnding;
  }

  ask(line: string): void {
    this.asked++;
    this.child.stdin.write(`${line}\n`);
  }

  exit(): void {
    this.plannedEnding ??= 0;
    this.child.stdin.end();
  }

  signal(signal: 'SIGKILL' | 'SIGSTOP' | 'SIGCONT'): void {
    if (signal === 'SIGKILL') this.plannedEnding ??= signal;
    this.stopped = signal === 'SIGSTOP';
    this.child.kill(signal);
  }
}
