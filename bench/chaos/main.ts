// `npm run check:chaos`: seeded runs of jobs that come, go, stop and die, on an emulated machine.
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Command } from 'commander';
import { sum } from '../../src/sum.js';
import { wholeNumber } from '../options.js';
import { withProgress } from '../progress.js';
import { cleanUpOnSignals } from '../testbed.js';
import { buildJob } from './job.js';
import { scriptFor } from './script.js';
import { Stage, type Verdict } from './stage.js';

const { seeds, first, machines, patience, out } = new Command('check:chaos')
  .description('Fails on a wrong byte, a failed job, a deadlock, or memory left held. Needs no GPU.')
  .option('--seeds <count>', 'how many runs', wholeNumber(1, 1e6), 1000)
  .option('--first <seed>', "the first run's seed", wholeNumber(0, 1e9), 1)
  .option('--machines <count>', 'runs side by side, each with its own daemon', wholeNumber(1, 64), 4)
  .option('--patience <seconds>', 'a longer wait is a deadlock', wholeNumber(1, 3600), 60)
  .option('--out <folder>', "for each failed run's script and logs", 'build/chaos')
  .parse()
  .opts<{ seeds: number; first: number; machines: number; patience: number; out: string }>();

cleanUpOnSignals();
const folder = mkdtempSync(join(tmpdir(), 'huvm-chaos-'));
process.on('exit', () => {
  rmSync(folder, { recursive: true, force: true });
});
const program = buildJob(folder);
const verdicts: Verdict[] = [];
let next = first;

async function playOn(stage: Stage, onProgress: (share: number) => void): Promise<void> {
  while (next < first + seeds) {
    const seed = next++;
    const script = scriptFor(seed);
    const { logs, ...verdict } = await stage.play(script, { seed });
    onProgress(verdicts.push(verdict) / seeds);
    if (!verdict.failure) continue;
    const file = join(out, `${seed}.log`);
    mkdirSync(out, { recursive: true });
    writeFileSync(file, [verdict.failure, ...script.map((event) => JSON.stringify(event)), logs].join('\n'));
    console.log(`seed ${seed}: ${verdict.failure} (see ${file})`);
  }
  await stage.close();
}

const stages = Array.from(
  { length: machines },
  (_, index) => new Stage({ program, folder: join(folder, String(index)), patienceMs: 1000 * patience }),
);
await withProgress((onProgress) => Promise.all(stages.map((stage) => playOn(stage, onProgress))));

const count = (field: keyof Verdict): number => verdicts.filter((verdict) => verdict[field]).length;
console.log(`${count('failure')} of ${seeds} runs failed; ${sum(verdicts, (run) => run.checkedPages)} pages checked`);
console.log(
  `runs seen to borrow: ${count('borrowed')}, to follow a plan: ${count('planned')}, ` +
    `to reclaim: ${count('reclaimed')}, to have a GPU both lend and borrow: ${count('changedRole')}`,
);
process.exitCode = count('failure') > 0 ? 1 : 0;
