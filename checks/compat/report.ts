import { formatSize } from '../../src/sizes.js';
import type { Finding } from '../support/findings.js';
import { budgetOf, CASES } from './cases.js';
import type { Judgement } from './judge.js';
import { bestStepMs } from './output.js';
import type { PagedRun, Run } from './runner.js';

export interface Row extends Judgement {
  name: string;
  /** Absent if the case could not be started. */
  paged?: PagedRun;
  natives: Run[];
}

const HEADINGS = ['case', 'peak / budget', 'paging', 'ms a step (native)', 'step / native', 'verdict'];

export const faultsOf = ({ findings }: Row): Finding[] => findings.filter(({ ok }) => ok === false);

function verdictOf(row: Row): string {
  const faults = faultsOf(row).map(({ what, value, limit }) => (limit ? `${what}: ${value}, not ${limit}` : what));
  return faults.length > 0 ? `FAILED: ${faults.map((text) => text.split('\n')[0]).join('; ')}` : row.verdict;
}

function figuresOf({ name, paged, natives }: Row): string[] {
  if (!paged) return ['', '', '', ''];
  const { peakBytes, hostBytes, evictedBytes } = paged.counters;
  const [ms, nativeMs] = [bestStepMs(paged), bestStepMs(...natives)];
  const moved = CASES[name].inPlace ? `${formatSize(hostBytes)} on the host` : `${formatSize(evictedBytes)} evicted`;
  return [
    `${(peakBytes / budgetOf(CASES[name])).toFixed(1)}x`,
    paged.cardBytes ? `${moved}, ${formatSize(paged.cardBytes)} on the card` : moved,
    ...(ms && nativeMs ? [`${ms.toFixed(1)} (${nativeMs.toFixed(1)})`, `${(ms / nativeMs).toFixed(1)}x`] : ['', '']),
  ];
}

export const describeRow = (row: Row): string =>
  `${row.name}: ${[verdictOf(row), ...figuresOf(row)].filter(Boolean).join(' | ')}`;

export function markdownOf(rows: Row[]): string {
  const cells = rows.map((row) => [CASES[row.name].what, ...figuresOf(row), verdictOf(row).replaceAll('|', '\\|')]);
  return [HEADINGS, HEADINGS.map(() => '---'), ...cells].map((line) => `| ${line.join(' | ')} |`).join('\n');
}
