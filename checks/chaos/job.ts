// Builds job.cpp, and talks to it.
import { Child } from '../../src/bench/child.js';
import { compile } from '../support/compile.js';

export const buildJob = (folder: string): string => compile('checks/chaos/job.cpp', folder);

export class Job extends Child {
  readonly answers: number[];
  stopped = false;
  private asked = 0;
  private plannedEnding?: number | string;

  constructor(program: string, env: Record<string, string>) {
    const answers: number[] = [];
    super({ command: [program], env, onLine: (line) => answers.push(Number(line)) });
    this.answers = answers;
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
    this.process.stdin.write(`${line}\n`);
  }

  exit(): void {
    this.plannedEnding ??= 0;
    this.process.stdin.end();
  }

  signal(signal: 'SIGKILL' | 'SIGSTOP' | 'SIGCONT'): void {
    if (signal === 'SIGKILL') this.plannedEnding ??= signal;
    this.stopped = signal === 'SIGSTOP';
    this.process.kill(signal);
  }
}
