// `npm run bench:scale`: the CPU that the hook and the planner take for a job, and for one that is ten times as large.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Testbed } from '../../src/bench/testbed.js';
import { loadMachine } from '../../src/emulator/index.js';
import { UserError } from '../../src/errors.js';
import { GRAIN_BYTES } from '../../src/pager/pieces.js';
import type { Step } from '../../src/pager/step.js';
import { planStep } from '../../src/prefetch/planner.js';
import { MiB } from '../../src/sizes.js';
import { table } from '../../src/text.js';
import { compile } from '../support/compile.js';

const BLOCKS = 1200;
const STREAMS = 200;
const MEAN_BLOCK_BYTES = 3 * MiB;
const MOST_GROWTH = 15;

const budgetFor = (blocks: number, oversubscription: number): number =>
  Math.floor((blocks * MEAN_BLOCK_BYTES) / oversubscription);

/** The emulator's own work is in the figure too. */
async function hookSeconds(job: string, blocks: number, streams: number, oversubscription: number): Promise<number> {
  const hook = { gpuMemory: budgetFor(blocks, oversubscription), policy: 'demand', quiet: true };
  const { failure, lines } = await Testbed.with({ machine: loadMachine('h200') }, (testbed) =>
    testbed.run({ command: [job, String(blocks), String(streams)], hook }),
  );
  if (failure) throw new UserError(`the job ${failure}`);
  return Number(lines[0]);
}

/** For the step of job.cpp, with the frames that its hook would have. */
function plannerSeconds(count: number): number {
  const step: Step = {
    seconds: Array<number>(2 * count).fill(50e-6),
    blocks: Array.from({ length: count }, (_, at) => ({
      bytes: (8 + ((Math.imul(at, 2654435761) >>> 0) % 9)) * GRAIN_BYTES,
      uses: [at, 2 * count - 1 - at],
      dies: 2 * count - at,
    })),
  };
  const budget = budgetFor(count, 1.5);
  const frameBytes = Math.min(32 * MiB, 2 ** Math.floor(Math.log2(budget / 256)));
  const frames = Math.floor(budget / frameBytes);
  const before = process.cpuUsage();
  if (!planStep(step, { frames, frameBytes, hostLimitBytes: Infinity, hostRate: 55e9, donors: [] })) {
    throw new UserError('the step gets no plan');
  }
  const { user, system } = process.cpuUsage(before);
  return (user + system) / 1e6;
}

const folder = mkdtempSync(join(tmpdir(), 'huvm-bench-'));
process.on('exit', () => rmSync(folder, { recursive: true }));
const job = compile('checks/scale/job.cpp', folder, ['-O1']);
// The first plan of a process also pays for compiling the planner.
plannerSeconds(BLOCKS);
const subjects: Record<string, (times: number) => Promise<number> | number> = {
  'a plan, by blocks': (times) => plannerSeconds(times * BLOCKS),
  'a step that fits, by blocks': (times) => hookSeconds(job, times * BLOCKS, 1, 0.8),
  'a step paged on demand, by blocks': (times) => hookSeconds(job, times * BLOCKS, 1, 1.5),
  'a step that fits, by blocks and streams': (times) => hookSeconds(job, times * STREAMS, times * STREAMS, 0.8),
  'a step paged on demand, by blocks and streams': (times) => hookSeconds(job, times * STREAMS, times * STREAMS, 1.5),
};

const rows = [['CPU seconds for', '1x', '10x', 'growth']];
for (const [subject, measure] of Object.entries(subjects)) {
  if (!subject.includes(process.argv[2] ?? '')) continue;
  const [small, large] = [await measure(1), await measure(10)];
  rows.push([subject, small.toFixed(4), large.toFixed(4), (large / small).toFixed(1)]);
  if (large > MOST_GROWTH * small) process.exitCode = 1;
}
console.log(table(rows));
