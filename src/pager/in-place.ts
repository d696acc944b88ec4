// A launch that names more than the card can hold must use some of it in place, in host memory. Those pieces get no
// frame on the card, and the rest of the step is planned as usual.
import { sum } from '../sum.js';
import { cutIntoPieces } from './pieces.js';
import type { Resources } from './resources.js';
import type { Block, Step } from './step.js';

/**
 * The step without the last pieces of some blocks, so that no launch names more than `share` of the card, and with the
 * time that using those pieces over the link takes. Nothing, if no launch does.
 */
export function leaveInPlace(step: Step, { frames, frameBytes, hostRate }: Resources, share: number): Step | undefined {
  const seconds = [...step.seconds];
  const blocks = step.blocks.map((block) => ({ ...block }));
  const named = seconds.map((): Block[] => []);
  for (const block of blocks) for (const use of block.uses) named[use % seconds.length].push(block);

  /** Cuts at least `wanted` bytes of whole pieces off a block's end, if it has so many, and returns how many it cut. */
  const shorten = (block: Block, wanted: number): number => {
    const pieces = cutIntoPieces(block.bytes, (block.offset ??= 0), frameBytes);
    let bytes = 0;
    for (const { begin, end } of pieces.reverse()) if (bytes < wanted) bytes += end - begin;
    for (const life of block.segment === undefined
      ? [block]
      : blocks.filter(({ segment }) => segment === block.segment)) {
      life.bytes -= bytes;
      for (const use of life.uses) seconds[use % seconds.length] += bytes / hostRate;
    }
    return bytes;
  };
  for (const together of named) {
    let excess = sum(together, ({ bytes }) => bytes) - share * frames * frameBytes;
    if (excess <= 0) continue;
    // Each use of a piece that is in place costs a trip.
    together.sort((a, b) => a.uses.length - b.uses.length || b.bytes - a.bytes);
    for (const block of together) if (excess > 0) excess -= shorten(block, excess);
  }
  const shortened = new Set(blocks.filter(({ bytes }, index) => bytes < step.blocks[index].bytes));
  // The scratch of a rerun would need all of such a block's bytes on the card.
  const repeatable = step.repeatable?.map((can, at) => can && !named[at].some((block) => shortened.has(block)));
  return shortened.size > 0 ? { ...step, seconds, blocks, repeatable } : undefined;
}
