// The command line of a check that runs many seeds.
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Command } from 'commander';
import { cleanUpOnSignals } from '../../src/bench/child.js';
import { wholeNumber } from '../../src/bench/options.js';
import { withProgress } from '../../src/bench/progress.js';
import { table } from '../../src/text.js';

export interface Verdict {
  /** What a run really exercised, which its seed alone does not show. */
  counts: Record<string, number>;
  failure?: string;
  /** What it takes to understand a failure. */
  logs?: string;
}

export interface PlayerOptions {
  /** The built program that the jobs run. */
  program: string;
  /** How long anything may take before it counts as never. */
  patienceMs: number;
}

/** Runs one seed after another on a testbed of its own. After a failure it takes a new one. */
export interface Player {
  run(seed: number): Promise<Verdict>;
  close(): Promise<void>;
}

export interface Check {
  name: string;
  description: string;
  machines: number;
  build(folder: string): string;
  open(options: PlayerOptions): Player;
}

export function totalsOf(verdicts: readonly Verdict[]): Record<string, number> {
  const totals: Record<string, number> = {};
  for (const [name, count] of verdicts.flatMap(({ counts }) => Object.entries(counts))) {
    totals[name] = (totals[name] ?? 0) + count;
  }
  return totals;
}

export async function sweep(check: Check): Promise<void> {
  const { seeds, first, machines, patience, out } = new Command(`check:${check.name}`)
    .description(`${check.description} Needs no GPU.`)
    .option('--seeds <count>', 'how many runs', wholeNumber(1, 1e6), 1000)
    .option('--first <seed>', "the first run's seed", wholeNumber(0, 1e9), 1)
    .option('--machines <count>', 'runs side by side, each with its own daemon', wholeNumber(1, 64), check.machines)
    .option('--patience <seconds>', 'a longer wait is a deadlock', wholeNumber(1, 3600), 60)
    .option('--out <folder>', "for each failed run's logs", `build/${check.name}`)
    .parse()
    .opts<{ seeds: number; first: number; machines: number; patience: number; out: string }>();

  cleanUpOnSignals();
  const folder = mkdtempSync(join(tmpdir(), `huvm-${check.name}-`));
  process.on('exit', () => rmSync(folder, { recursive: true, force: true }));
  const program = check.build(folder);
  const verdicts: Verdict[] = [];
  let next = first;

  async function play(onProgress: (share: number) => void): Promise<void> {
    const player = check.open({ program, patienceMs: 1000 * patience });
    while (next < first + seeds) {
      const seed = next++;
      const { logs, ...verdict } = await player.run(seed);
      onProgress(verdicts.push(verdict) / seeds);
      if (!verdict.failure) continue;
      const file = join(out, `${seed}.log`);
      mkdirSync(out, { recursive: true });
      writeFileSync(file, `${verdict.failure}\n${logs}`);
      console.log(`seed ${seed}: ${verdict.failure}`);
      console.log(`  see ${file}, or rerun it: npm run check:${check.name} -- --seeds 1 --first ${seed}`);
    }
    await player.close();
  }

  await withProgress((onProgress) => Promise.all(Array.from({ length: machines }, () => play(onProgress))));
  const rows = Object.entries(totalsOf(verdicts)).map(([name, count]) => [count.toLocaleString('en'), name]);
  const failures = verdicts.filter(({ failure }) => failure).length;
  console.log(`${table(rows, ['right'])}\n${failures} of ${seeds} runs failed`);
  process.exitCode = failures > 0 ? 1 : 0;
}
