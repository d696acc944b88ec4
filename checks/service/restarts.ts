// Traces are replayed, one after another on each of two GPUs, while the daemon is killed and started again.
import { setTimeout as sleep } from 'node:timers/promises';
import { budgetFor } from '../../src/bench/runner.js';
import { Testbed } from '../../src/bench/testbed.js';
import { traceWorkload } from '../../src/bench/workloads.js';
import { ask } from '../../src/daemon/client.js';
import { loadMachine } from '../../src/emulator/index.js';
import { GiB } from '../../src/sizes.js';
import { atLeast, type Finding, holds } from '../support/findings.js';

export function restarts(times: number, traces = ['vgg16', 'resnet101']): Promise<Finding[]> {
  return Testbed.with({ machine: loadMachine('hgx-h200'), spareBytes: GiB, realTime: true }, async (testbed) => {
    let kills = 0;
    async function replayOn(trace: string, gpu: number): Promise<boolean[]> {
      const workload = traceWorkload(trace, { repeats: 10 });
      const setting = { hook: { gpuMemory: budgetFor(workload, 1.5) }, env: { CUDA_VISIBLE_DEVICES: `${gpu},6,7` } };
      const verdicts = [];
      while (kills < times) verdicts.push((await workload.measure(testbed, setting)).verified === true);
      return verdicts;
    }
    // Each daemon is killed only once a job is paging through it, and at another point of the job's work.
    async function kill(): Promise<void> {
      for (await testbed.daemon(); kills < times; kills++) {
        await sleep(37 * (kills % 20));
        const isPaging = async (): Promise<boolean | undefined> =>
          (await ask(testbed.socket, 'status'))?.gpus.some(({ lentBytes }) => lentBytes > 0);
        while (!(await isPaging())) await sleep(20);
        await testbed.restartDaemon();
      }
    }
    const [, ...verdicts] = await Promise.all([kill(), ...traces.map(replayOn)]);
    return [
      atLeast('kills during replays', kills, times),
      holds(`all ${verdicts.flat().length} replays verify`, verdicts.flat().every(Boolean)),
    ];
  });
}
