// What the commands that need a real GPU share.
import { setMaxListeners } from 'node:events';
import type { Command } from 'commander';
import { cleanUpOnSignals } from '../../src/bench/child.js';
import { wholeNumber } from '../../src/bench/options.js';
import { UserError } from '../../src/errors.js';

/** Adds `--deadline`, parses the command line, and sets the exit status by whether `check` says that all is well. */
export async function runRealCheck(program: Command, check: (signal: AbortSignal) => Promise<boolean>): Promise<void> {
  const { deadline } = program
    .option(
      '--deadline <seconds>',
      'for everything; what has finished by then is reported',
      wholeNumber(1, 86_400),
      3600,
    )
    .parse()
    .opts<{ deadline: number }>();
  const signal = AbortSignal.timeout(1000 * deadline);
  setMaxListeners(0, signal);
  cleanUpOnSignals();
  try {
    process.exitCode = (await check(signal)) ? 0 : 1;
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    console.error(`${program.name()}: ${error.message}`);
    process.exitCode = 1;
  }
}
