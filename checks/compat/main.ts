// `npm run check:compat`: unmodified programs of many kinds, natively and under a small budget, on a real GPU.
import { mkdirSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { Command } from 'commander';
import { findCard } from '../../src/bench/card.js';
import { wholeNumber } from '../../src/bench/options.js';
import { messageOf, UserError } from '../../src/errors.js';
import { KEPT_LOG_LENGTH } from '../gpu/run.js';
import { failed } from '../support/findings.js';
import { runRealCheck } from '../support/real-check.js';
import { CASES } from './cases.js';
import { judge } from './judge.js';
import { describeRow, faultsOf, markdownOf, type Row } from './report.js';
import { Runner, type RunnerOptions } from './runner.js';

interface Options extends Omit<RunnerOptions, 'signal'> {
  out: string;
}

/** A run takes up to 3 GiB of the card, and more of the host. */
const MAX_DEFAULT_JOBS = 16;

async function runCase(runner: Runner, name: string): Promise<Row> {
  const row = CASES[name];
  try {
    const [paged, natives] = await Promise.all([runner.paged(row), row.stopsAt ? [] : runner.natives(row)]);
    return { name, ...judge(row, paged, natives), paged, natives };
  } catch (error) {
    return { name, verdict: '', findings: [failed(messageOf(error))], natives: [] };
  }
}

const shortenLogs = (key: string, value: unknown): unknown =>
  key === 'stderr' ? String(value).slice(-KEPT_LOG_LENGTH) : value;

async function check(names: string[], { out, ...options }: Options, signal: AbortSignal): Promise<boolean> {
  const unknown = names.find((name) => !Object.hasOwn(CASES, name));
  if (unknown) throw new UserError(`${unknown}: no such case (see --help)`);
  const card = await findCard();
  mkdirSync(out, { recursive: true });
  const runner = new Runner(card, { ...options, signal });
  const ended: Row[] = [];
  const rows = await Promise.all(
    names.map(async (name) => {
      const row = await runCase(runner, name);
      ended.push(row);
      console.log(`[${process.uptime().toFixed(0)} s] ${describeRow(row)}`);
      // Saved after every row, so that nothing is lost if this process is killed.
      writeFileSync(join(out, 'results.json'), JSON.stringify({ card, jobs: options.jobs, rows: ended }, shortenLogs));
      return row;
    }),
  );
  const failures = rows.filter((row) => faultsOf(row).length > 0).map(({ name }) => name);
  writeFileSync(join(out, 'table.md'), `${markdownOf(rows)}\n`);
  console.log(`\n${markdownOf(rows)}\n\n${card.name}, ${options.jobs} runs at a time. Details are in ${out}.`);
  if (failures.length > 0) console.log(`Failed: ${failures.join(' ')}`);
  return failures.length === 0;
}

const program = new Command('check:compat')
  .description(`Compares programs under huvm with their native runs. Cases: ${Object.keys(CASES).join(', ')}.`)
  .argument('[cases...]', 'in the order to start them (default: all)')
  .option('--out <folder>', 'for results.json and table.md', 'build/compat')
  .option('--python <program>', 'the Python that has the frameworks', 'python3')
  .option('--nvcc <program>', 'the CUDA compiler', 'nvcc')
  .option(
    '--jobs <count>',
    'runs at a time; only 1 gives clean timings',
    wholeNumber(1, 256),
    Math.min(availableParallelism(), MAX_DEFAULT_JOBS),
  )
  .option('--timeout <seconds>', 'for each run', wholeNumber(1, 86_400), 120);

await runRealCheck(program, (signal) =>
  check(program.args.length > 0 ? program.args : Object.keys(CASES), program.opts<Options>(), signal),
);
