import { countBetween, type Counts, findSteps, mean } from '../../src/bench/measure.js';
import type { Outcome } from '../../src/bench/testbed.js';
import { FIRST_DONOR, HOST } from '../../src/protocol/records.js';
import { formatSize, MiB } from '../../src/sizes.js';
import { type Finding, holds } from '../support/findings.js';

/** What one run of a training job came to. */
export interface Run {
  name: string;
  failure?: string;
  outOfMemory: boolean;
  /** The end of it. */
  stderr: string;
  /** As the script printed them. Losses are in hex. */
  losses: string[];
  /** Of the model and the optimizer in the end, if the script was asked for it. */
  digest?: string;
  /** The size of the weights, their gradients and the optimizer's state, if the script said. */
  stateBytes?: number;
  stepsMs: number[];
  /** The mean of the steady steps. */
  stepMs: number;
  /** The most that PyTorch's allocator held, by its own account. */
  heldBytes: number;
  /** The most that the job added to the card's use, as NVML reports it. */
  cardBytes: number;
  budgetBytes?: number;
  boundMs?: number;
  /** What the hook did in each period of the job. Empty unless it was listened to. */
  periods: Counts[];
  /** Bytes that went from the host to donors, which is the first stage, in the whole run. */
  stagedBytes: number;
}

interface StepLine {
  loss: string;
  ms: number;
  heldBytes: number;
}

export const KEPT_LOG_LENGTH = 4000;
const SHOWN_STEPS = 120;

/** Whole turns of six steps, so that a job whose sizes take turns is measured fairly, and never the first two. */
const steadySteps = (steps: number): number => Math.min(steps - 2, 6 * Math.max(1, Math.floor(steps / 18)));

const WARM_UP_STEPS = 10;

export const laterStepsMs = ({ stepsMs }: Run): number[] => stepsMs.slice(WARM_UP_STEPS);
/** The published measure of a step. It counts every stall, which a median or the steady steps would hide. */
export const meanMs = (run: Run): number => mean(laterStepsMs(run));

export function summarize({ failure, lines, stderr, recording }: Outcome): Omit<Run, 'name' | 'cardBytes'> {
  const steps = lines.filter((line) => line.startsWith('{"step"')).map((line) => JSON.parse(line) as StepLine);
  const stepsMs = steps.map(({ ms }) => ms);
  const state = lines.find((line) => line.startsWith('{"stateBytes"'));
  const records = recording?.records ?? [];
  const staged = records
    .filter((record) => record.type === 'copy')
    .filter(({ from, to }) => from === HOST && to >= FIRST_DONOR);
  return {
    failure,
    outOfMemory: /out.?of.?memory|ALLOC_FAILED/i.test(stderr),
    stderr: stderr.slice(-KEPT_LOG_LENGTH),
    losses: steps.map(({ loss }) => loss),
    digest: lines.find((line) => line.startsWith('{"digest"')),
    ...(state && (JSON.parse(state) as Pick<Run, 'stateBytes'>)),
    stepsMs,
    stepMs: mean(stepsMs.slice(-steadySteps(steps.length))),
    heldBytes: steps.at(-1)?.heldBytes ?? 0,
    periods: findSteps(records).map(({ from, to }) => countBetween(records, from, to)),
    stagedBytes: staged.reduce((sum, { bytes }) => sum + bytes, 0),
  };
}

export function describeRun({ name, failure, stepMs, stepsMs, boundMs, cardBytes, periods }: Run): string {
  const last = periods.at(-1);
  const facts = [
    failure ?? `${stepMs.toFixed(1)} ms`,
    boundMs && `bound ${boundMs.toFixed(1)}`,
    `card ${formatSize(cardBytes)}`,
    last && `last period: ${last.faults} faults, ${last.mappingCalls} mappings`,
    last && `${formatSize(last.bytes.fromHost)} from host, ${formatSize(last.bytes.fromPeer)} from peers`,
    last?.reruns && `${formatSize(last.remadeBytes)} remade by ${last.reruns} reruns`,
  ];
  const steps = stepsMs.slice(0, SHOWN_STEPS).map((ms) => ms.toFixed(0));
  return `${name}: ${facts.filter(Boolean).join(', ')}\n    steps ${steps.join(' ')}`;
}

/** What the driver takes for the hook's streams, events and page tables, beyond what it takes natively. */
export const DRIVER_SLACK_BYTES = 64 * MiB;

/** What the driver takes of the card for a job, beside the job's own memory. */
export const driverBytesOf = (native: Run): number => native.cardBytes - native.heldBytes;

/** Reads Python's `float.hex()`. Infinity and NaN give NaN, which meets no limit. */
export function parseHexFloat(text: string): number {
  const match = /^(-?)0x(\d)\.([\da-f]+)p([-+]\d+)$/.exec(text);
  if (!match) return NaN;
  const [, sign, whole, fraction, exponent] = match;
  return (sign ? -1 : 1) * (Number(whole) + parseInt(fraction, 16) / 16 ** fraction.length) * 2 ** Number(exponent);
}

export const lossDistance = (a: Run, b: Run): number =>
  Math.max(...a.losses.map((loss, step) => Math.abs(parseHexFloat(loss) - parseHexFloat(b.losses[step]))));

export const sameLosses = (run: Run, native: Run): Finding =>
  holds(
    `${run.name}: ${run.losses.length} losses bit-identical`,
    run.losses.length > 0 && run.losses.every((loss, step) => loss === native.losses[step]),
  );

/** It goes by the job's summary line, so that a run need keep no records. */
export const hasRemade = ({ name, stderr }: Run): Finding =>
  holds(`${name}: blocks were remade`, stderr.includes('; remade '));
