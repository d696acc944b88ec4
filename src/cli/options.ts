// Parsers of flags' values, for commander.
import { InvalidArgumentError } from 'commander';
import { messageOf } from '../errors.js';
import { parseSize } from '../sizes.js';

export function size(text: string): number {
  try {
    return parseSize(text);
  } catch (error) {
    throw new InvalidArgumentError(messageOf(error));
  }
}

export const list =
  <T>(parse: (item: string) => T) =>
  (text: string): T[] =>
    text.split(',').map((item) => parse(item.trim()));

export const gpuIds = (text: string): string[] => (text.trim().toLowerCase() === 'none' ? [] : list(String)(text));
