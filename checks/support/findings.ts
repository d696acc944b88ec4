// Figures held against limits, for the checks that are too slow, or need too much, to be tests.
import { table } from '../../src/text.js';

export interface Finding {
  what: string;
  value: string;
  limit: string;
  /** Absent for a figure that has no limit. */
  ok?: boolean;
  /** What the figure should become. Missing that fails no check, so that a failure always means a regression. */
  goal?: string;
}

export const round = (value: number): string => String(Number(value.toPrecision(4)));
export const note = (what: string, value: number): Finding => ({ what, value: round(value), limit: '' });

/** A figure that could not be measured is NaN, and meets no limit. */
export const atMost = (what: string, value: number, limit: number): Finding => ({
  ...note(what, value),
  limit: `<= ${round(limit)}`,
  ok: value <= limit,
});
export const atLeast = (what: string, value: number, limit: number): Finding => ({
  ...note(what, value),
  limit: `>= ${round(limit)}`,
  ok: value >= limit,
});
export const withGoal = (finding: Finding, { limit, ok }: Finding): Finding => ({
  ...finding,
  goal: `${limit}, ${ok ? 'met' : 'missed'}`,
});
export const holds = (what: string, ok: boolean): Finding => ({ what, value: ok ? 'yes' : 'no', limit: 'yes', ok });
export const failed = (what: string): Finding => ({ what, value: '', limit: '', ok: false });

const MAX_TEXT_LENGTH = 110;

/** Says whether all is well. */
export function printFindings(findings: (Finding & { check: string })[]): boolean {
  const rows = findings.map(({ check, what, value, limit, ok, goal = '' }) => {
    const verdict = ok === undefined ? '' : ok ? 'ok' : 'FAILED';
    return [check, verdict, value, limit, goal, what.slice(0, MAX_TEXT_LENGTH)];
  });
  console.log(table([['check', '', 'value', 'limit', 'goal', 'what'], ...rows]));
  return findings.every(({ ok }) => ok !== false);
}
