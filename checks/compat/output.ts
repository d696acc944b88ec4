// Reads what the cases print (see cases/results.py).
import type { Outcome } from '../../src/bench/testbed.js';

export interface Result {
  checksum: string;
  value: number;
  /** 0 for what is not a step. */
  ms: number;
}

const linesOf = (kind: string, { lines }: Outcome): string[][] =>
  lines.filter((line) => line.startsWith(`${kind} `)).map((line) => line.split(' ').slice(1));

export const resultsOf = (run: Outcome): Result[] =>
  linesOf('result', run).map(([checksum, value, ms]) => ({ checksum, value: Number(value), ms: Number(ms) }));

/** Each test's outcome, by its name. */
export const testsOf = (run: Outcome): Map<string, string> =>
  new Map(linesOf('test', run).map(([outcome, ...name]) => [name.join(' '), outcome]));

/** The package that a set of tests lacks. */
export const missingFor = (run: Outcome): string | undefined => linesOf('missing', run).at(0)?.[0];

/** Other jobs on the card only ever add to a step, so the best one counts. */
export function bestStepMs(...runs: Outcome[]): number | undefined {
  const times = runs.flatMap(resultsOf).flatMap(({ ms }) => (ms > 0 ? [ms] : []));
  return times.length > 0 ? Math.min(...times) : undefined;
}
