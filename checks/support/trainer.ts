import type { Writable } from 'node:stream';
import type { Job, Outcome, Testbed } from '../../src/bench/testbed.js';
import { UserError } from '../../src/errors.js';

/** From one pause of a job to the next, in milliseconds since the epoch. The end is read by the job itself. */
export interface Stretch {
  from: number;
  to: number;
}

/** A running training script. It pauses after its imports, and then wherever its `--pause` says. */
export class Trainer {
  readonly ended: Promise<Outcome>;
  readonly ready: Promise<unknown>;
  readonly stretches: Stretch[] = [];
  private input?: Writable;
  private onPause?: (at: number) => void;

  constructor(
    readonly name: string,
    testbed: Testbed,
    job: Job,
  ) {
    this.ended = testbed.run({
      ...job,
      onLine: (line, child) => {
        this.input = child.stdin;
        if (line === 'ready') this.onPause?.(Date.now());
        if (line.startsWith('{"pausedAt"')) this.onPause?.((JSON.parse(line) as { pausedAt: number }).pausedAt);
      },
    });
    this.ready = this.nextPause();
  }

  /** Lets it run to its next pause. Throws if it ends instead. */
  async advance(): Promise<Stretch> {
    const from = Date.now();
    this.input?.write('\n');
    const stretch = { from, to: await this.nextPause() };
    this.stretches.push(stretch);
    return stretch;
  }

  /** For a script that does not pause. */
  runToEnd(): Promise<Outcome> {
    this.input?.write('\n');
    return this.ended;
  }

  /** It ends at its next pause. */
  finish(): Promise<Outcome> {
    this.input?.end();
    return this.ended;
  }

  private nextPause(): Promise<number> {
    return new Promise((resolve, reject) => {
      this.onPause = resolve;
      this.ended.then(({ failure }) => {
        reject(new UserError(`${this.name} ${failure ?? 'ended early'}`));
      }, reject);
    });
  }
}
