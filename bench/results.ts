import { formatSize } from '../src/sizes.js';
import { table } from '../src/text.js';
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
  budgetBytes: number;
  /** Whether every page held the right data. A real command's data is its own, and gives null. */
  verified: boolean | null;
  stepMs: number;
  /** The step of each repeat. */
  repeatsMs: number[];
  nativeMs: number;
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
  clock: 'emulated' | 'gpu';
  /** The hardware and the donors, in words. */
  machine: string;
  hostRate: number;
}

export const variantOf = ({
  policy,
  allocator,
  recompute,
}: Pick<Result, 'policy' | 'allocator' | 'recompute'>): string =>
  `${policy}${allocator === 'keep' ? ', allocator keep' : ''}${recompute === 'auto' ? ', remaking' : ''}`;

export const ratioText = (ratio: number): string => `${Number(ratio.toFixed(2))}x`;

export const headline = ({ clock, machine, hostRate }: Report): string =>
  `${machine}; host link ${(hostRate / 1e9).toFixed(1)} GB/s; ${clock === 'gpu' ? 'real' : 'emulated'} clock`;

const COLUMNS: Record<string, (result: Result) => string> = {
  workload: (result) => result.workload,
  policy: variantOf,
  over: (result) => ratioText(result.oversubscription),
  'step ms': (result) => result.stepMs.toFixed(1),
  spread: ({ repeatsMs }) =>
    repeatsMs.length > 1 ? (Math.max(...repeatsMs) - Math.min(...repeatsMs)).toFixed(1) : '-',
  'native ms': (result) => result.nativeMs.toFixed(1),
  'bound ms': (result) => result.boundMs.toFixed(1),
  speed: (result) => `${((100 * result.nativeMs) / result.stepMs).toFixed(0)}%`,
  faults: (result) => String(Number(result.faults.toFixed(1))),
  mappings: (result) => String(Number(result.mappingCalls.toFixed(1))),
  'from peers': (result) => formatSize(result.bytes.fromPeer),
  'from host': (result) => formatSize(result.bytes.fromHost),
  remade: (result) => formatSize(result.remadeBytes),
  verified: ({ verified }) => (verified === null ? '-' : verified ? 'yes' : 'NO'),
};

const ALIGN = Object.keys(COLUMNS).map((_, column) => (column < 2 ? 'left' : 'right'));

/** The first row is the heading. */
export const resultRows = (results: readonly Result[]): string[][] => [
  Object.keys(COLUMNS),
  ...results.map((result) => Object.values(COLUMNS).map((cell) => cell(result))),
];

export const formatReport = (report: Report): string =>
  `${headline(report)}\n\n${table(resultRows(report.results), ALIGN)}`;
