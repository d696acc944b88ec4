// Several jobs at once on one machine, as borrowers and as donors.
import { dirname, resolve } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { z } from 'zod';
import { builtInMachines, loadMachine, type Machine } from '../emulator/index.js';
import { UserError } from '../errors.js';
import { gpuId, readJsonFile, size } from '../json-file.js';
import { findGpu } from '../peer/topology.js';
import type { Policy } from '../protocol/policy.js';
import { type Card, findCard, listGpus } from './card.js';
import { type Findings, usualRecompute } from './results.js';
import { budgetFor, measureNative, resultOf } from './runner.js';
import { type Observers, Schedule } from './schedule.js';
import { type Site, Testbed } from './testbed.js';
import { bundledTraces } from './traces.js';
import { type Setting, traceWorkload, type Workload } from './workloads.js';

const MAX_JOBS = 32;

const jobSchema = z
  .strictObject({
    name: z.string().min(1).max(64).optional(),
    trace: z.string(),
    gpu: gpuId,
    oversubscription: z.number().min(0.1).max(100).optional(),
    gpuMemory: size.optional(),
    startMs: z.number().min(0).max(3_600_000).default(0),
    warmup: z.int().min(0).max(100).optional(),
    repeats: z.int().min(1).max(100).optional(),
  })
  .refine(
    (job) => job.oversubscription === undefined || job.gpuMemory === undefined,
    'expected "oversubscription" or "gpuMemory", not both',
  );

const scenarioSchema = z.strictObject({
  machine: z.string().optional(),
  donors: z.array(gpuId).optional(),
  spare: size.optional(),
  jobs: z.array(jobSchema).min(1).max(MAX_JOBS),
});

interface ScenarioJob {
  workload: Workload;
  /** A UUID. */
  gpu: string;
  /** Without one, the job has its card's default budget. */
  gpuMemory?: number;
  startMs: number;
}

export interface Scenario {
  site: Site;
  jobs: ScenarioJob[];
}

/** Paths in the file start from its folder. `machine`, if given, takes the place of the file's own. */
export function loadScenario(file: string, machine?: Machine): Scenario {
  const scenario = readJsonFile(file, scenarioSchema, 'scenario');
  const locate = (name: string, builtIn: string[]): string =>
    builtIn.includes(name) ? name : resolve(dirname(file), name);
  try {
    if (scenario.machine !== undefined) machine ??= loadMachine(locate(scenario.machine, builtInMachines));
    const gpus = listGpus(machine);
    const jobs = scenario.jobs.map(({ name, trace, oversubscription, warmup, repeats, ...job }) => {
      const { uuid, index } = findGpu(gpus, job.gpu);
      const workload = traceWorkload(locate(trace, bundledTraces()), { warmup, repeats });
      workload.name = name ?? `${workload.name} on GPU ${index}`;
      const gpuMemory = oversubscription ? budgetFor(workload, oversubscription) : job.gpuMemory;
      return { workload, gpu: uuid, gpuMemory, startMs: job.startMs };
    });
    const names = jobs.map(({ workload }) => workload.name);
    const twice = names.find((name, index) => names.indexOf(name) < index);
    if (twice) throw new UserError(`two jobs are called ${JSON.stringify(twice)} (give each a "name")`);
    const donors = scenario.donors?.map((id) => findGpu(gpus, id)) ?? gpus;
    return { site: { machine, donorGpus: donors.map(({ uuid }) => uuid), spareBytes: scenario.spare }, jobs };
  } catch (error) {
    throw error instanceof UserError ? new UserError(`${file}: ${error.message}`, { cause: error }) : error;
  }
}

/** Runs the jobs together, once under each policy. A job's native time is that of a run alone. */
export async function runScenario(
  { site, jobs }: Scenario,
  policies: readonly Policy[],
  observers: Observers = {},
): Promise<Findings> {
  const schedule = new Schedule(site, observers);
  const cards: Card[] = [];
  for (const { gpu } of jobs) cards.push(await findCard(site.machine, gpu));
  const onItsGpu = (index: number): Setting => ({ env: { CUDA_VISIBLE_DEVICES: jobs[index].gpu } });
  const natives = jobs.map(({ workload }, index) => {
    const run = schedule.add(`${workload.name} native`);
    return schedule.inTurn(() =>
      run((setting) => measureNative(workload, site, cards[index], { ...setting, ...onItsGpu(index) })),
    );
  });

  const rounds = policies.map(async (policy) => {
    const runs = jobs.map(({ workload }) => schedule.add(`${workload.name} ${policy}`));
    const start = (testbed: Testbed, { workload, gpuMemory, startMs }: ScenarioJob, index: number) =>
      runs[index](async (setting) => {
        if (!site.machine) await setTimeout(startMs);
        const sharedClock = { participants: jobs.length, index, startMs };
        return workload.measure(testbed, {
          ...setting,
          ...onItsGpu(index),
          hook: { gpuMemory, policy, recompute: usualRecompute(policy) },
          sharedClock,
        });
      });
    const measurements = await schedule.inTurn(() =>
      Testbed.with(site, (testbed) => Promise.all(jobs.map((job, index) => start(testbed, job, index)))),
    );
    const nativesMs = await Promise.all(natives);
    return jobs.flatMap(({ workload, gpuMemory }, index) => {
      const [measurement, nativeMs, { hostRate, freeBytes }] = [measurements[index], nativesMs[index], cards[index]];
      if (!measurement || nativeMs === undefined) return [];
      const budgetBytes = gpuMemory ?? freeBytes;
      return [
        resultOf(workload, { policy, allocator: 'auto', recompute: usualRecompute(policy) }, measurement, {
          budgetBytes,
          nativeMs,
          hostRate,
        }),
      ];
    });
  });
  return { results: (await Promise.all(rounds)).flat(), failures: schedule.failures };
}
