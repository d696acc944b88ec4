// What `npm start` runs: one real trace, on an emulated server, five ways.
import { loadMachine } from '../emulator/index.js';
import { formatSize } from '../sizes.js';
import { table } from '../text.js';
import { peakBytes } from '../trace/trace.js';
import { findCard, findNeighbours } from './card.js';
import { cleanUpOnSignals } from './child.js';
import { withProgress } from './progress.js';
import { budgetFor, runVariants, type Variant } from './runner.js';
import { traceWorkload } from './workloads.js';

const OVERSUBSCRIPTION = 1.5;
const DONORS = 3;

cleanUpOnSignals();
const machine = loadMachine('hgx-h200');
const card = await findCard(machine);
const workload = traceWorkload('resnet101', { repeats: 1 });
const [peak, budget] = [peakBytes(workload.trace), budgetFor(workload, OVERSUBSCRIPTION)];
const variant = (policy: Variant['policy'], donors: number, recompute: Variant['recompute']): Variant => ({
  policy,
  allocator: 'auto',
  recompute,
  oversubscription: OVERSUBSCRIPTION,
  site: { machine, donorGpus: findNeighbours(card, machine).slice(0, donors) },
});
const ways = {
  'demand paging to the host': variant('demand', 0, 'off'),
  'huvm, host alone, no remaking': variant('full', 0, 'off'),
  'huvm, host alone': variant('full', 0, 'auto'),
  [`huvm, ${DONORS} NVLink peers`]: variant('full', DONORS, 'auto'),
};

console.log(`Replaying PyTorch's training of ResNet-101 on an emulated server of ${machine.gpus.length} H200s.`);
console.log(`The job needs ${formatSize(peak)}, and gets ${formatSize(budget)} of its card.\n`);
const { results, failures } = await withProgress((onProgress) =>
  runVariants([workload], Object.values(ways), card, { onProgress }),
);
for (const { run, error } of failures) console.error(`huvm: ${run}: ${error}`);
if (failures.length > 0) process.exit(1);

const [{ nativeMs }] = results;
const timing = (ms: number): string[] => [ms.toFixed(0), `${((100 * nativeMs) / ms).toFixed(0)}%`];
const rows = results.map(({ stepMs, bytes, remadeBytes, verified }, index) => [
  Object.keys(ways)[index],
  ...timing(stepMs),
  formatSize(bytes.fromHost),
  formatSize(bytes.fromPeer),
  formatSize(remadeBytes),
  verified ? 'yes' : 'NO',
]);
console.log(
  table(
    [
      ['', 'ms a step', 'speed', 'from host', 'from peers', 'remade', 'every page right'],
      ['native, with enough memory', ...timing(nativeMs), '-', '-', '-', 'yes'],
      ...rows,
    ],
    ['left', 'right', 'right', 'right', 'right', 'right', 'right'],
  ),
);
console.log(`
The clock is emulated. The hook and the daemon are the real ones. On a real GPU:

  bin/huvm run -- python train.py                      train a job that does not fit
  bin/huvm run --gpu-memory 10.7g -- python train.py   or choose its budget
  bin/huvm bench --trace resnet101                     replay this trace there`);
if (!results.every(({ verified }) => verified)) process.exitCode = 1;
