import { writeSync } from 'node:fs';
import { printable } from './text.js';

/** One line on stderr. Not through process.stderr, which would change the stream that a job is to inherit. */
export function say(message: string): void {
  try {
    writeSync(2, `huvm: ${printable(message)}\n`);
  } catch {
    // Nobody reads it.
  }
}
