// A donor's own job, which suddenly wants all of its card. It prints the milliseconds until it has used all of it.
import { type Allocation, ReplayKernels } from '../../bench/replayer/kernel.js';
import { loadDriver, startStopwatch, useDevice } from '../../src/cuda/driver.js';
import { Nvml } from '../../src/peer/nvml.js';
import { GiB } from '../../src/sizes.js';
import { sum } from '../../src/sum.js';
import type { TraceLaunch } from '../../src/trace/trace.js';

const driver = loadDriver();
useDevice(driver, 0);
const nvml = new Nvml();
const use = (...names: number[]): TraceLaunch => ({ type: 'launch', stream: 0, names, kernel: 'use', microseconds: 0 });
const [idle, useOne] = [use(), use(0)];
const kernels = new ReplayKernels(driver, [idle, useOne]);
const total = new BigUint64Array(1);
driver.cuMemGetInfo_v2(total);
function lentBytes(): number {
  const processes = [...(nvml.usage(Number(process.argv[2]))?.processes ?? [])];
  return sum(processes, ([pid, bytes]) => (pid === process.pid ? 0 : bytes));
}
const lentAtFirst = lentBytes();

/** On the emulated clock the hook talks to the daemon once in 1024 calls, and this makes that 4 ms. */
function pass(): void {
  for (let launch = 0; launch < 1024; launch++) kernels.launch(idle, 0, new Map());
  driver.cuCtxSynchronize();
}

const lap = startStopwatch(driver);
const blocks: Allocation[] = [];
while (blocks.length < Math.floor(Number(total[0]) / GiB)) {
  blocks.push({ address: driver.cuMemAlloc_v2(GiB), bytes: GiB, stamp: 0 });
  if (blocks.length % 4 === 0) pass();
}
do pass();
while (lentBytes() > 0);
// On a real clock the hook's thread would find the free memory within 10 ms. Here it has none, and needs calls for that.
pass();
for (const block of blocks) kernels.launch(useOne, 0, new Map([[0, block]]));
console.log(JSON.stringify({ ms: lap(), lentBytes: lentAtFirst }));
