/**
 * One period of a job, as the planner sees it. Time is counted in launches, and goes round: with `n` launches, time `t`
 * and time `t + n` are the same launch of the next period.
 */
export interface Step {
  /** How long each launch takes. */
  seconds: number[];
  blocks: Block[];
  /** Whether each launch can be run again. Without this, nothing can be remade. */
  repeatable?: boolean[];
  /** Whether each launch's rerun needs no pass over memory to zero its outputs, nor to check its inputs. */
  lean?: boolean[];
  /** The allocations that are too small to be paged, and the lodgers. */
  small?: Block[];
}

export interface Block {
  /** A multiple of GRAIN_BYTES. */
  bytes: number;
  /** When launches name it: ascending, the first below `n`, and all within one period of it. */
  uses: number[];
  /** Those of its uses that write to it. Without this, all do. */
  writes?: number[];
  /** It is a segment of several tensors, which stand among the small allocations for the sake of recipes. */
  hasLodgers?: boolean;
  /** The spans between two uses for which it is dropped. */
  drops?: Span[];
  /** The first time at which it has been freed. Infinity for a block that outlives the step. */
  dies: number;
  /** How far into its first frame it starts, if it exists already and so cannot choose. */
  offset?: number;
  /**
   * A segment that is emptied and used again is a block for each of its lives. They have the same addresses, and so need
   * the same frames. This is the index of the first of them.
   */
  segment?: number;
}

/** From `from` up to but not including `to`. It is at most a period long, and may run past the period's end. */
export interface Span {
  from: number;
  to: number;
}

export const isPersistent = (block: Block): boolean => block.dies === Infinity;

/**
 * The span from a block's first use to its end. It needs no room before, since a block that was never named holds
 * nothing.
 */
export function lifeOf(block: Block, launches: number): Span {
  const from = block.uses.at(0) ?? 0;
  return { from, to: block.uses.length === 0 ? from : Math.min(block.dies, from + launches) };
}

/** Adds bytes up over spans of launches. */
class Tally {
  private readonly changes: Float64Array;

  constructor(private readonly launches: number) {
    this.changes = new Float64Array(launches + 1);
  }

  add({ from, to }: Span, bytes: number): void {
    if (to <= from) return;
    const { changes, launches } = this;
    const start = modulo(from, launches);
    const end = start + to - from;
    changes[start] += bytes;
    if (end > launches) changes[0] += bytes;
    changes[end > launches ? end - launches : end] -= bytes;
  }

  finish(): Float64Array {
    for (let at = 1; at < this.launches; at++) this.changes[at] += this.changes[at - 1];
    return this.changes.subarray(0, this.launches);
  }
}

/** For each launch, the sum of the bytes whose spans cover it. */
export function bytesOverTime(launches: number, spans: Iterable<Span & { bytes: number }>): Float64Array {
  const tally = new Tally(launches);
  for (const span of spans) tally.add(span, span.bytes);
  return tally.finish();
}

/** The same launches, as up to two spans that lie within the first period. */
export function withinPeriod({ from, to }: Span, launches: number): Span[] {
  if (to <= from) return [];
  const start = modulo(from, launches);
  const end = start + to - from;
  return end <= launches
    ? [{ from: start, to: end }]
    : [
        { from: start, to: launches },
        { from: 0, to: end - launches },
      ];
}

export const modulo = (value: number, period: number): number => ((value % period) + period) % period;

/** For each launch, the bytes that must be somewhere. */
export function liveBytes({ seconds, blocks }: Step): Float64Array {
  const tally = new Tally(seconds.length);
  for (const block of blocks) {
    tally.add(lifeOf(block, seconds.length), block.bytes);
    for (const drop of block.drops ?? []) tally.add(drop, -block.bytes);
  }
  return tally.finish();
}

/** For each launch, the bytes of the blocks that it names. */
export function namedBytes({ seconds, blocks }: Step): Float64Array {
  const named = new Float64Array(seconds.length);
  for (const { uses, bytes } of blocks) for (const use of uses) named[use % seconds.length] += bytes;
  return named;
}
