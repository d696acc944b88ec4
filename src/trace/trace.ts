export interface TraceLaunch {
  type: 'launch';
  stream: number;
  names: number[];
  kernel: string;
  microseconds: number;
  /** Those of `names` that it writes. Without this it writes them all. */
  writes?: number[];
  /** Whether it does the same when it is run again. */
  repeatable?: boolean;
}

export const TRACE_VERSION = 2;

/** One line of a trace; docs/traces.md gives the format. */
export type TraceEvent =
  | { type: 'alloc'; stream: number; id: number; bytes: number }
  | { type: 'free'; stream: number; id: number }
  | TraceLaunch
  | { type: 'step' };

export interface Trace {
  /** All that comes before `mark repeat`. */
  setup: TraceEvent[];
  /** The steady state, which frees all that it allocates. Empty when the trace has none. */
  repeat: TraceEvent[];
}

/** The events that figures are taken from: the steady state, or else all from the first step on, or else all. */
export function measuredPart({ setup, repeat }: Trace): TraceEvent[] {
  if (repeat.length > 0) return repeat;
  const firstStep = setup.findIndex((event) => event.type === 'step');
  return setup.slice(Math.max(0, firstStep));
}

/** Events without a mark count as one step. */
export const countSteps = (events: readonly TraceEvent[]): number =>
  Math.max(1, events.filter((event) => event.type === 'step').length);

export const countLaunches = (events: readonly { type: string }[]): number =>
  events.filter((event) => event.type === 'launch').length;

export function peakBytes({ setup, repeat }: Trace): number {
  const sizes = new Map<number, number>();
  let [live, peak] = [0, 0];
  for (const event of [...setup, ...repeat]) {
    if (event.type === 'free') live -= sizes.get(event.id) ?? 0;
    if (event.type !== 'alloc') continue;
    sizes.set(event.id, event.bytes);
    peak = Math.max(peak, (live += event.bytes));
  }
  return peak;
}
