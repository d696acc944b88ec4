// `npm run bench:reclaim`: how much longer a donor's own job takes to fill its card when a borrower is on it.
import { cleanUpOnSignals } from '../../src/bench/child.js';
import { mean, median } from '../../src/bench/measure.js';
import { budgetFor } from '../../src/bench/runner.js';
import { type Job, Testbed } from '../../src/bench/testbed.js';
import { traceWorkload } from '../../src/bench/workloads.js';
import { loadMachine } from '../../src/emulator/index.js';
import { UserError } from '../../src/errors.js';
import { script } from '../../src/paths.js';
import { formatSize } from '../../src/sizes.js';
import { table } from '../../src/text.js';

const DONOR = 1;
const PHASES = 5;
/** Each borrower follows its plan by `steadyMs`, and goes on for some seconds more. */
const BORROWERS = [
  { trace: 'resnet101', steadyMs: 4000, repeats: 9 },
  { trace: 'gpt2', steadyMs: 9000, repeats: 8 },
];

const machine = loadMachine('hgx-h200');
const site = { machine, donorGpus: [machine.gpus[DONOR].uuid] };

async function fillCard(
  testbed: Testbed,
  sharedClock?: Job['sharedClock'],
): Promise<{ ms: number; lentBytes: number }> {
  const command = [process.execPath, script('checks/reclaim/owner.js'), String(DONOR)];
  const env = { CUDA_VISIBLE_DEVICES: String(DONOR) };
  const { failure, lines } = await testbed.run({ command, env, sharedClock, hook: { quiet: true } });
  if (failure) throw new UserError(`the donor's job ${failure}`);
  return JSON.parse(lines[0]) as { ms: number; lentBytes: number };
}

cleanUpOnSignals();
const alone = await Testbed.with(site, fillCard);
const rows = [['borrower', 'held', 'step ms', 'copy ms', 'usual wait ms', 'worst wait ms']];
for (const { trace, steadyMs, repeats } of BORROWERS) {
  const workload = traceWorkload(trace, { warmup: 0, repeats });
  const setting = { hook: { gpuMemory: budgetFor(workload, 1.5) }, env: { CUDA_VISIBLE_DEVICES: '0' } };
  const undisturbed = await Testbed.with(site, (testbed) => traceWorkload(trace).measure(testbed, setting));
  const stepMs = mean(undisturbed.repeatsMs);
  const waits = [];
  let heldBytes = 0;
  for (let phase = 0; phase < PHASES; phase++) {
    const [borrower, owner] = await Testbed.with(site, (testbed) =>
      Promise.all([
        workload.measure(testbed, { ...setting, sharedClock: { participants: 2, index: 0 } }),
        fillCard(testbed, { participants: 2, index: 1, startMs: steadyMs + (phase * stepMs) / PHASES }),
      ]),
    );
    if (!borrower.verified || owner.lentBytes === 0)
      throw new UserError(`${trace} had wrong pages, or was not borrowing`);
    heldBytes = owner.lentBytes - machine.gpus[DONOR].contextMemory;
    waits.push(owner.ms - alone.ms);
  }
  const figures = [stepMs, (1000 * heldBytes) / machine.gpus[DONOR].hostRate, median(waits), Math.max(...waits)];
  rows.push([trace, formatSize(heldBytes), ...figures.map((ms) => ms.toFixed(0))]);
}
console.log(`Emulated clock. With no borrower the job fills its card in ${alone.ms.toFixed(0)} ms.\n${table(rows)}`);
