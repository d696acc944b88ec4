import { formatFlagSize, formatSize, GiB } from '../sizes.js';
import { printable, table } from '../text.js';
import type { Counts } from './measure.js';

/** The ways in which a training script can save memory by itself, with the flag that it must take for each. */
export const RIVALS = { save_on_cpu: '--save-on-cpu', checkpointing: '--checkpointing' } as const;
export type Rival = keyof typeof RIVALS;
export const isRival = (policy: string): policy is Rival => Object.hasOwn(RIVALS, policy);

/** Figures are steady-state means for one step. */
export interface Result extends Counts {
  workload: string;
  /** One of huvm's policies, or a rival. */
  policy: string;
  allocator: 'auto' | 'keep';
  recompute: 'auto' | 'off';
  oversubscription: number;
  peakBytes: number;
  budgetBytes: number;
  /** The percentage of native speed for which that budget is the smallest, if it was searched for. */
  targetSpeed?: number;
  /** Whether every page held the right data. A real command's data is its own, and gives null. */
  verified: boolean | null;
  stepMs: number;
  /** The step of each repeat. */
  repeatsMs: number[];
  nativeMs: number;
  /** The share of native speed, from 0 to 1, that huvm itself told the job. Null if it told it nothing. */
  estimatedSpeed: number | null;
  /** The least that any pager could reach over the card's own link to the host. Peers can beat it. */
  boundMs: number;
  /** A second such limit, often the higher, from the copies in the two directions that cannot overlap. */
  roundTripMs: number;
}

/** A run that gave no figures. */
export interface Failure {
  run: string;
  error: string;
}

export interface Findings {
  results: Result[];
  failures: Failure[];
}

export interface Report extends Findings {
  /** huvm's, and when the runs ended. */
  version: string;
  date: string;
  /** For a page about peers: the best policy's results without them. */
  hostAlone?: Result[];
  clock: 'emulated' | 'gpu';
  /** The hardware and the donors, in words. */
  machine: string;
  hostRate: number;
}

/** The lesser policies never remake. */
export const usualRecompute = (policy: string): Result['recompute'] => (policy === 'full' ? 'auto' : 'off');

export const variantOf = ({
  policy,
  allocator,
  recompute,
}: Pick<Result, 'policy' | 'allocator' | 'recompute'>): string =>
  `${policy}${allocator === 'keep' ? ', allocator keep' : ''}${recompute === usualRecompute(policy) ? '' : ', no remaking'}`;

export const ratioText = (ratio: number): string => `${Number(ratio.toFixed(2))}x`;

export const headline = ({ clock, machine, hostRate }: Report): string =>
  `${machine}; host link ${(hostRate / 1e9).toFixed(1)} GB/s; ${clock === 'gpu' ? 'real' : 'emulated'} clock`;

/** A result as tables and charts show it. */
export interface Row extends Result {
  variant: string;
}

/** Each result with the host alone follows the last one of its workload and budget. */
export function rowsOf({ results, hostAlone = [] }: Pick<Report, 'results' | 'hostAlone'>): Row[] {
  const rows = results.map((result) => ({ ...result, variant: variantOf(result) }));
  for (const result of hostAlone) {
    const isTwin = ({ workload, budgetBytes, targetSpeed }: Result): boolean =>
      workload === result.workload && (targetSpeed !== undefined || budgetBytes === result.budgetBytes);
    const row = { ...result, variant: `${variantOf(result)}, host alone` };
    rows.splice(rows.findLastIndex(isTwin) + 1 || rows.length, 0, row);
  }
  return rows;
}

export const speedText = ({ nativeMs, stepMs }: Result): string => `${((100 * nativeMs) / stepMs).toFixed(0)}%`;

const gibibytes = (bytes: number): string => (bytes / GiB).toFixed(bytes < 10 * GiB ? 2 : 1);

interface Column {
  name: string;
  meaning: string;
  cell: (row: Row) => string;
}

export const COLUMNS: Column[] = [
  { name: 'workload', meaning: 'The trace or the command.', cell: (row) => row.workload },
  {
    name: 'policy',
    meaning:
      "How it was run. full is huvm as it comes. demand is huvm's own least-recently-used pager with the host alone, " +
      "demand-peer adds peers to that, and one-stage adds plans, but not the peers' own links to the host.",
    cell: (row) => row.variant,
  },
  {
    name: 'peak GiB',
    meaning: 'The most that the job has allocated at once.',
    cell: (row) => gibibytes(row.peakBytes),
  },
  {
    name: 'budget GiB',
    meaning: 'What it may hold of its card, as --gpu-memory sets it.',
    cell: (row) => gibibytes(row.budgetBytes),
  },
  {
    name: 'over',
    meaning: 'The oversubscription: the peak divided by the budget.',
    cell: (row) => ratioText(row.oversubscription),
  },
  { name: 'step ms', meaning: 'The time of a step.', cell: (row) => row.stepMs.toFixed(1) },
  {
    name: 'spread',
    meaning: 'The slowest repeat less the fastest, in milliseconds.',
    cell: ({ repeatsMs }) =>
      repeatsMs.length > 1 ? (Math.max(...repeatsMs) - Math.min(...repeatsMs)).toFixed(1) : '-',
  },
  {
    name: 'native ms',
    meaning: 'The time of a step with all the memory that it needs.',
    cell: (row) => row.nativeMs.toFixed(1),
  },
  {
    name: 'bound ms',
    meaning: "The least time that any pager could reach over the card's own link to the host. Peers can beat it.",
    cell: (row) => row.boundMs.toFixed(1),
  },
  { name: 'speed', meaning: "The share of native speed: the native time divided by the step's.", cell: speedText },
  {
    name: 'faults',
    meaning: 'Blocks that were neither on the card nor on their way when a launch named them.',
    cell: (row) => String(Number(row.faults.toFixed(1))),
  },
  {
    name: 'mappings',
    meaning: 'Driver calls that made, mapped, unmapped or released memory.',
    cell: (row) => String(Number(row.mappingCalls.toFixed(1))),
  },
  { name: 'from peers', meaning: 'Data fetched from other GPUs.', cell: (row) => formatSize(row.bytes.fromPeer) },
  { name: 'from host', meaning: 'Data fetched from host memory.', cell: (row) => formatSize(row.bytes.fromHost) },
  {
    name: 'remade',
    meaning: 'Data that was dropped and computed again, instead of being moved.',
    cell: (row) => formatSize(row.remadeBytes),
  },
  {
    name: 'verified',
    meaning: "Whether every page held the right data. A real command's data is its own, and is not checked.",
    cell: ({ verified }) => (verified === null ? '-' : verified ? 'yes' : 'NO'),
  },
];

const ALIGN = COLUMNS.map((_, column) => (column < 2 ? 'left' : 'right'));

/** The first row is the heading. */
export const resultRows = (results: readonly Result[], hostAlone?: Result[]): string[][] => [
  COLUMNS.map(({ name }) => name),
  ...rowsOf({ results: [...results], hostAlone }).map((row) => COLUMNS.map(({ cell }) => cell(row))),
];

export function formatReport(report: Report): string {
  const found = rowsOf(report).flatMap(({ workload, variant, targetSpeed, budgetBytes }) =>
    targetSpeed === undefined
      ? []
      : printable(
          `${workload} (${variant}) reaches ${targetSpeed}% of native speed with --gpu-memory ${formatFlagSize(budgetBytes)}`,
        ),
  );
  const parts = [headline(report), table(resultRows(report.results, report.hostAlone), ALIGN), found.join('\n')];
  return parts.filter(Boolean).join('\n\n');
}
