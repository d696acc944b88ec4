import TinyQueue from 'tinyqueue';
import { cutIntoPieces } from './pieces.js';
import { isPersistent, lifeOf, liveBytes, type Span, type Step, withinPeriod } from './step.js';

/** Part of a block, off the card between two of its uses, or from its last use to its end. */
export interface Eviction extends Span {
  block: number;
  /** Where the part starts within the block. */
  start: number;
  bytes: number;
  returns: boolean;
}

interface Candidate extends Span {
  /** The parts that are not evicted yet, last first. */
  parts: Eviction[];
}

/** For each launch, the idle spans that start at it. */
function idleSpans({ seconds, blocks }: Step, frameBytes: number): Candidate[][] {
  const launches = seconds.length;
  const starting = Array.from({ length: launches }, (): Candidate[] => []);
  blocks.forEach((block, index) => {
    const end = lifeOf(block, launches).to;
    const pieces = cutIntoPieces(block.bytes, block.offset ?? 0, frameBytes).map(({ begin, end }) => end - begin);
    block.uses.forEach((use, nth) => {
      const [from, to] = [use + 1, block.uses[nth + 1] ?? end];
      if (to <= from) return;
      const returns = nth + 1 < block.uses.length || isPersistent(block);
      let start = 0;
      const parts = pieces.map((bytes) => ({
        block: index,
        from,
        to,
        returns,
        bytes,
        start: (start += bytes) - bytes,
      }));
      parts.reverse();
      // A span that runs past the step's end is met twice by the sweep, and shares its parts between the two.
      for (const span of withinPeriod({ from, to }, launches)) {
        const reach = span.to === launches ? span.from + to - from : span.to;
        starting[span.from].push({ from: span.from, to: reach, parts });
      }
    });
  });
  return starting;
}

/** Chooses the idle spans to spend off the card, so that no launch needs more than the budget. None, if one must. */
export function chooseEvictions(step: Step, budgetBytes: number, frameBytes: number): Eviction[] | undefined {
  const launches = step.seconds.length;
  const live = liveBytes(step);
  const starting = idleSpans(step, frameBytes);
  // The span that reaches furthest moves the fewest bytes (Belady's rule), and leaves its fetch the most time.
  const idle = new TinyQueue<Candidate>([], (a, b) => b.to - a.to);
  const evictions: Eviction[] = [];
  const change = new Float64Array(launches + 1);
  for (let at = 0, evicted = 0; at < launches; at++) {
    for (const candidate of starting[at]) idle.push(candidate);
    evicted += change[at];
    while (live[at] - evicted > budgetBytes) {
      const victim = idle.peek();
      if (!victim) return undefined;
      const part = victim.to > at ? victim.parts.pop() : undefined;
      if (!part) {
        idle.pop();
        continue;
      }
      evictions.push(part);
      evicted += part.bytes;
      for (const { from, to } of withinPeriod(part, launches)) {
        if (from > at) change[from] += part.bytes;
        if (to > at) change[to] -= part.bytes;
      }
    }
  }
  return evictions;
}
