// Helpers for tests that replay traces on the emulator, under the real hook and a real daemon.
import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { budgetFor } from '../../src/bench/runner.js';
import { type Job, type Site, Testbed } from '../../src/bench/testbed.js';
import { traceWorkload } from '../../src/bench/workloads.js';
import { loadMachine } from '../../src/emulator/index.js';
import { script } from '../../src/paths.js';
import { MiB } from '../../src/sizes.js';

/** A path in a folder that goes with the test. */
export function scratchFile(name: string, content?: string): string {
  const folder = mkdtempSync(join(tmpdir(), 'huvm-test-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  if (content !== undefined) writeFileSync(join(folder, name), content);
  return join(folder, name);
}

/** A trace of a small network's training: each layer keeps 64 MiB for the backward pass, and each launch takes 1 ms. */
export function smallTrace(layers = 12): string {
  const ids = Array.from({ length: layers }, (_, layer) => layer + 1);
  const step = [
    'mark step',
    ...ids.flatMap((id) => [`alloc 0 ${layers + id} ${64 * MiB}`, `launch 0 ${id},${layers + id} forward 1000`]),
    ...ids.toReversed().flatMap((id) => [`launch 0 ${id},${layers + id} backward 1000`, `free 0 ${layers + id}`]),
  ];
  const weights = ids.map((id) => `alloc 0 ${id} ${4 * MiB}`);
  return scratchFile('small.trace', [...weights, ...step, 'mark repeat', ...step, ...step, ...step].join('\n'));
}

/** Each layer keeps the output of a slow launch, and that of two quick ones of which the second works in place. */
export function remakableTrace(layers = 24, quickMicroseconds = 40): string {
  const outputs = Array.from({ length: layers }, (_, layer) => [2 * layer + 1, 2 * layer + 2]);
  const step = [
    'mark step',
    ...outputs.flatMap(([slow, quick]) => [
      ...[slow, quick].map((id) => `alloc 0 ${id} ${64 * MiB}`),
      `launch 0 ${slow} multiply 600 ${slow} once`,
      `launch 0 ${slow},${quick} normalize ${quickMicroseconds} ${quick} again`,
      `launch 0 ${quick} clamp 30 ${quick} again`,
    ]),
    ...outputs
      .toReversed()
      .flatMap((ids) => [`launch 0 ${ids} backward 1200 - once`, ...ids.map((id) => `free 0 ${id}`)]),
  ];
  return scratchFile('remakable.trace', ['version 2', ...step, 'mark repeat', ...step, ...step, ...step].join('\n'));
}

interface Replay extends Omit<Site, 'machine'>, Pick<Job, 'env'> {
  machine?: string;
  /** How many of the machine's other GPUs lend. */
  donors?: number;
  oversubscription?: number;
  hook?: Job['hook'];
  warmup?: number;
  repeats?: number;
  /** Called at each step, with the share of the replay that is done. */
  onStep?: (share: number, testbed: Testbed) => void;
}

/** Replays a trace, or a bundled one by its name, and returns the figures for one step. */
export function replayPaged(trace: string, options: Replay = {}) {
  const { donors = 0, oversubscription = 1.5, hook, warmup, repeats = 1, env, onStep } = options;
  const machine = loadMachine(options.machine ?? 'hgx-h200');
  const workload = traceWorkload(trace, { warmup, repeats });
  const donorGpus = machine.gpus.slice(1, 1 + donors).map(({ uuid }) => uuid);
  return Testbed.with({ donorGpus, ...options, machine }, (testbed) =>
    workload.measure(testbed, {
      hook: { gpuMemory: budgetFor(workload, oversubscription), ...hook },
      env,
      onProgress: (share) => onStep?.(share, testbed),
    }),
  );
}

/** Runs a program on an emulated H200, where `huvm run` finds a daemon of the test's own. */
export const runBesideDaemon = (job: Job) =>
  Testbed.with({ machine: loadMachine('h200') }, async (testbed) => {
    await testbed.daemon();
    return testbed.run({ ...job, env: { ...job.env, HUVM_SOCKET: testbed.socket } });
  });

export const HUVM = [process.execPath, script('src/cli/main.js')];

export const huvm = (...args: string[]) =>
  spawnSync(HUVM[0], [HUVM[1], ...args], { encoding: 'utf8', maxBuffer: 64 * MiB });
