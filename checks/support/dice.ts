import { createHash } from 'node:crypto';

/** Random choices that depend on the seed alone. */
export class Dice {
  private rolls = 0;

  constructor(private readonly seed: number | string) {}

  below(limit: number): number {
    return createHash('sha256').update(`${this.seed} ${this.rolls++}`).digest().readUInt32LE() % limit;
  }

  oneIn(odds: number): boolean {
    return this.below(odds) === 0;
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.below(choices.length)];
  }
}
