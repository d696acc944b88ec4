import { KiB } from '../sizes.js';

/** Blocks start at, and are rounded up to, multiples of this. native/uvm_hooks/base/sizes.h has the same figure. */
export const GRAIN_BYTES = 256 * KiB;

export const roundToGrain = (bytes: number): number => Math.ceil(bytes / GRAIN_BYTES) * GRAIN_BYTES;

/** The bytes of a frame that a piece takes. */
export interface Stretch {
  begin: number;
  end: number;
}

/** Cuts a block at the edges of frames, as the hook does. */
export function cutIntoPieces(bytes: number, offset: number, frameBytes: number): Stretch[] {
  const pieces: Stretch[] = [];
  for (let begin = offset, left = bytes; left > 0; left -= frameBytes - begin, begin = 0) {
    pieces.push({ begin, end: Math.min(begin + left, frameBytes) });
  }
  return pieces;
}
