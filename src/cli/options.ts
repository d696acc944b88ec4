// Parsers of flags' values, for commander.
import { InvalidArgumentError } from 'commander';
import { messageOf } from '../errors.js';
import { MAX_USERS_PER_GPU } from '../peer/quotas.js';
import { formatSize, MIN_BLOCK_BYTES, parseSize } from '../sizes.js';

export function size(text: string): number {
  try {
    return parseSize(text);
  } catch (error) {
    throw new InvalidArgumentError(messageOf(error));
  }
}

/** Less than a block can only be a number that lacks its unit. */
export function gpuSize(text: string): number {
  const bytes = size(text);
  if (bytes >= MIN_BLOCK_BYTES) return bytes;
  throw new InvalidArgumentError(
    `It must be at least ${formatSize(MIN_BLOCK_BYTES)} (a bare number is bytes; try 16g).`,
  );
}

export const list =
  <T>(parse: (item: string) => T) =>
  (text: string): T[] =>
    text.split(',').map((item) => parse(item.trim()));

export const gpuIds = (text: string): string[] => (text.trim().toLowerCase() === 'none' ? [] : list(String)(text));

/** For an argument that is given several times, each time one id or a list. */
export const moreGpuIds = (text: string, before: string[] = []): string[] => [...before, ...list(String)(text)];

/** It becomes part of a file's name. */
export function reason(text: string): string {
  if (/^[\w.-]{1,64}$/.test(text)) return text;
  throw new InvalidArgumentError('It must be 1 to 64 letters, digits, dots, dashes or underscores.');
}

export function usersPerGpu(text: string): number {
  if (/^\d+$/.test(text) && Number(text) >= 1 && Number(text) <= MAX_USERS_PER_GPU) return Number(text);
  throw new InvalidArgumentError(`It must be a whole number from 1 to ${MAX_USERS_PER_GPU}.`);
}

export function seconds(text: string): number {
  if (Number(text) > 0) return Number(text);
  throw new InvalidArgumentError('It must be a number of seconds above 0.');
}

export function weight(text: string): number {
  if (Number(text) >= 0.001 && Number(text) <= 1000) return Number(text);
  throw new InvalidArgumentError('It must be a number from 0.001 to 1000.');
}

export function blockSize(text: string): number {
  if (size(text) <= MIN_BLOCK_BYTES) return size(text);
  throw new InvalidArgumentError(`It must be at most ${formatSize(MIN_BLOCK_BYTES)}.`);
}
