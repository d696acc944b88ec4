import { UserError } from './errors.js';

export const KiB = 1024;
export const MiB = 1024 * KiB;
export const GiB = 1024 * MiB;
/** The unit in which a GPU's memory is mapped. */
export const PAGE_BYTES = 2 * MiB;

/** An allocation of this size or more is a block, and can be paged. */
export const MIN_BLOCK_BYTES = 2 * MiB;

export const MAX_FRAME_BYTES = 32 * MiB;

/** Reads a size as people type it: 16g, 16G, 16GiB and "10.7 GiB" are binary, 16GB is decimal, a bare number is bytes. */
export function parseSize(text: string): number {
  const match = /^(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(ib?|b)?|b)?$/.exec(text.trim().toLowerCase());
  if (!match) throw new UserError(`${JSON.stringify(text)} is not a size (try 16g, 10.7GiB, 512m or 16GB)`);
  const [, number, prefix, suffix] = match;
  const power = prefix ? 'kmgt'.indexOf(prefix) + 1 : 0;
  const bytes = Math.floor(Number(number) * (suffix === 'b' ? 1000 : KiB) ** power);
  if (!Number.isSafeInteger(bytes)) throw new UserError(`${JSON.stringify(text)} is too large a size (at most 8191t)`);
  return bytes;
}

/** The budget that holds so many bytes without paging. Frames are not filled to the last byte. */
export const roomFor = (bytes: number, frameBytes: number): number => Math.ceil((1 + 1 / 16) * bytes) + 2 * frameBytes;

/** As a flag takes it, and never less than `bytes`. */
export const formatFlagSize = (bytes: number): string =>
  bytes >= GiB ? `${Math.ceil((10 * bytes) / GiB) / 10}g` : `${Math.ceil(bytes / MiB)}m`;

export function formatSize(bytes: number): string {
  if (bytes >= GiB) return `${(bytes / GiB).toFixed(1)} GiB`;
  if (bytes >= MiB) return `${(bytes / MiB).toFixed(0)} MiB`;
  return bytes >= KiB ? `${(bytes / KiB).toFixed(0)} KiB` : `${bytes} B`;
}
