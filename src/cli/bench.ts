import { type Command, InvalidArgumentError, Option } from 'commander';
import type { BenchOptions } from '../bench/command.js';
import { MAX_OVERSUBSCRIPTION, wholeNumber } from '../bench/options.js';
import { POLICIES } from '../protocol/policy.js';
import { gpuSize, list, size } from './options.js';

const SET_BY_SCENARIO = [
  'trace',
  'oversubscription',
  'gpuMemory',
  'targetSpeed',
  'allocator',
  'recompute',
  'donors',
  'spare',
  'loopbackPeer',
  'saveOnCpu',
  'checkpointing',
  'repeats',
];

const oneOf =
  <T extends string>(names: readonly T[]) =>
  (text: string): T => {
    const name = names.find((name) => name === text.trim().toLowerCase());
    if (name) return name;
    throw new InvalidArgumentError(`${JSON.stringify(text)} is not one of ${names.join(', ')}.`);
  };

function ratio(text: string): number {
  const value = Number(/^\s*([\d.]+)x?\s*$/i.exec(text)?.[1]);
  if (value >= 0.1 && value <= MAX_OVERSUBSCRIPTION) return value;
  throw new InvalidArgumentError(
    `${JSON.stringify(text)} is not a ratio from 0.1 to ${MAX_OVERSUBSCRIPTION}, such as 1.5.`,
  );
}

function percent(text: string): number {
  const value = Number(/^\s*([\d.]+)\s*%?\s*$/.exec(text)?.[1]);
  if (value >= 1 && value <= 100) return value;
  throw new InvalidArgumentError(`${JSON.stringify(text)} is not a percentage from 1 to 100, such as 90.`);
}

const append = (text: string, before: string[] = []): string[] => [...before, text];

export function addBenchCommand(program: Command): void {
  program
    .command('bench')
    .description('time traces or a real command under memory pressure, next to the native run')
    .argument('[command...]', 'a training command, after --')
    .option('--trace <file>', 'a trace, or the name of a bundled one; repeatable (default: all bundled)', append)
    .addOption(
      new Option('--scenario <file>', 'several jobs at once, as a JSON file describes them').conflicts(SET_BY_SCENARIO),
    )
    .option('--emulate <machine>', 'run on an emulated machine: h200, hgx-h200, dgx1 or a file')
    .option('--oversubscription <ratios>', 'peak over budget; several give a curve (default: 1.5)', list(ratio))
    .addOption(
      new Option('--gpu-memory <sizes>', 'the budgets as sizes, instead')
        .argParser(list(gpuSize))
        .conflicts('oversubscription'),
    )
    .addOption(
      new Option('--target-speed <percent>', 'find the smallest budget that reaches this share of native speed')
        .argParser(percent)
        .conflicts(['oversubscription', 'gpuMemory', 'timeline']),
    )
    .option(
      '--policy <names>',
      `some of ${POLICIES.join(', ')} (default: demand,full; full for a target speed)`,
      list(oneOf(POLICIES)),
    )
    .option('--allocator <names>', 'auto, keep or both (default: auto)', list(oneOf(['auto', 'keep'])))
    .option(
      '--recompute <names>',
      'auto, off or both, for the policy full (default: auto)',
      list(oneOf(['auto', 'off'])),
    )
    .option(
      '--donors <count>',
      'how many neighbours lend memory (default: all; none with --loopback-peer)',
      wholeNumber(0, 64),
    )
    .option('--spare <size>', 'what each donor lends (default: all that it can)', size)
    .option('--loopback-peer <sizes>', 'make donors out of the card itself', list(size))
    .option('--save-on-cpu', 'also run the command with --save-on-cpu added, and no budget')
    .option('--checkpointing', 'also run the command with --checkpointing added, and no budget')
    .option('--repeats <count>', 'passes over a trace (default: 2) or runs of a command (1)', wholeNumber(1, 100))
    .option('--json', 'print JSON')
    .option('--html <file>', 'write a self-contained report with a chart')
    .option('--svg <file>', 'write the chart alone')
    .option('--timeline <file>', 'write a timeline for Perfetto, one for each run')
    .action(async (command: string[], options: BenchOptions) => {
      // Loaded here, so that the other commands start quickly.
      const { bench } = await import('../bench/command.js');
      await bench(command, options);
    });
}
