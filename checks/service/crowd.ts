// Many small jobs under the real hook: first at once, and then coming and going.
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import { median } from '../../src/bench/measure.js';
import { Testbed } from '../../src/bench/testbed.js';
import { loadMachine, type Machine } from '../../src/emulator/index.js';
import { jobEnvironment } from '../../src/environment.js';
import { UserError } from '../../src/errors.js';
import { GiB, MiB } from '../../src/sizes.js';
import { buildJob, Job } from '../chaos/job.js';
import { atLeast, atMost, type Finding, note } from '../support/findings.js';

const SIDE_BY_SIDE = 8;
/** A garbage collector gives memory back in its own time, and never to the byte. */
const TOLERANCE = 1.1;

const megabytesOf = (pid: number): number =>
  (Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]) * 1024) / 1e6;

const PACE = { scrapes: 21, settleMs: 120_000 };

export function crowd(atOnce: number, inAll: number, pace = PACE): Promise<Finding[]> {
  process.setMaxListeners(0);
  const machine = loadMachine('hgx-h200');
  return Testbed.with({ machine, metrics: true }, (testbed) => watchCrowd(testbed, machine, atOnce, inAll, pace));
}

async function watchCrowd(
  testbed: Testbed,
  machine: Machine,
  atOnce: number,
  inAll: number,
  { scrapes, settleMs }: typeof PACE,
): Promise<Finding[]> {
  const [program, socket, env] = [buildJob(testbed.folder), testbed.socket, testbed.machineVariables()];
  const daemon = await testbed.daemon();
  const scrape = async (): Promise<string[]> =>
    (await (await fetch(daemon.metricsUrl ?? '')).text()).match(/^huvm.*/gm) ?? [];

  /** It has twice its budget, so that it borrows, and is planned for. */
  async function train(index: number): Promise<Job> {
    const donorGpus = machine.gpus.map(({ uuid }) => uuid);
    const hook = jobEnvironment({ socket, gpuMemory: 24 * MiB, hostMemory: GiB, donorGpus, quiet: true }, env);
    const job = new Job(program, { ...env, ...hook, CUDA_VISIBLE_DEVICES: String(index % machine.gpus.length) });
    job.ask('train 8 8');
    while (!job.idle && job.ending === undefined) await sleep(10);
    return job;
  }
  async function end(job: Job): Promise<void> {
    job.exit();
    await job.ended;
    if (job.failed) throw new UserError(`a job ended with ${job.ending}: ${job.stderr.trim()}`);
  }
  const limit = pLimit(SIDE_BY_SIDE);
  const each = <T>(count: number, task: (index: number) => Promise<T>): Promise<T[]> =>
    Promise.all(Array.from({ length: count }, (_, index) => limit(task, index)));

  // The first jobs make the daemon load its planner's threads.
  await each(SIDE_BY_SIDE, (index) => train(index).then(end));
  await sleep(1000);
  const atFirst = { series: (await scrape()).length, megabytes: megabytesOf(daemon.pid) };

  const jobs = await each(atOnce, train);
  const scrapesMs = [];
  let [series, megabytes] = [Array<string>(), 0];
  while (scrapesMs.length < scrapes) {
    const start = performance.now();
    series = await scrape();
    scrapesMs.push(performance.now() - start);
    megabytes = Math.max(megabytes, megabytesOf(daemon.pid));
    await sleep(500);
  }
  await Promise.all(jobs.map(end));

  await each(inAll, (index) => train(index).then(end));
  const most = TOLERANCE * atFirst.megabytes;
  for (let waited = 0; waited < 1000 || (waited < settleMs && megabytesOf(daemon.pid) > most); waited += 1000)
    await sleep(1000);
  return [
    atLeast(
      `jobs in a scrape of ${series.length} series`,
      series.filter((line) => line.startsWith('huvm_job_info')).length,
      atOnce,
    ),
    atMost('ms a scrape, the median', median(scrapesMs), 100),
    note('the slowest', Math.max(...scrapesMs)),
    atMost("MB of the daemon's memory", megabytes, 500),
    atMost(
      `the same after ${inAll} more jobs (${atFirst.megabytes.toFixed(0)} at first)`,
      megabytesOf(daemon.pid),
      most,
    ),
    atMost('series then', (await scrape()).length, atFirst.series),
  ];
}
