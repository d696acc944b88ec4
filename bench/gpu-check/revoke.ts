// Leases are taken back as soon as the job uses them, and granted again as soon as they are empty.
import { sum } from '../../src/sum.js';
import { atLeast, type Finding } from '../findings.js';
import type { Script } from './lab.js';
import { sameLosses, type Run } from './run.js';
import { REFERENCE_STEPS } from './spec.js';
import type { Sample, Scene, Stage } from './stage.js';

const RETURNS = 20;
/** Enough for a plan to take over. */
const MIN_STEPS = 12;

const borrowedBytes = ({ jobs }: Sample): number => sum(jobs.revoked?.donors ?? [], ({ heldBytes }) => heldBytes);

async function revokeUntil(stage: Stage, done: AbortSignal): Promise<void> {
  const daemon = await stage.testbed.daemon();
  const { figures } = stage.scene;
  while (await stage.markWhen(`borrowed ${figures.returns}`, (sample) => borrowedBytes(sample) > 0, done)) {
    daemon.toggleLending();
    const isBack = (sample: Sample): boolean => sample.jobs.revoked !== undefined && borrowedBytes(sample) === 0;
    if (await stage.markWhen(`returned ${figures.returns}`, isBack, done)) figures.returns++;
    daemon.toggleLending();
  }
}

async function direct(stage: Stage): Promise<void> {
  const [job] = stage.trainers;
  const { figures } = stage.scene;
  const done = new AbortController();
  figures.returns = 0;
  async function train(): Promise<void> {
    await job.advance();
    for (let step = 0; step < REFERENCE_STEPS; step++) {
      const last = step >= MIN_STEPS && figures.returns >= RETURNS;
      await job.advance();
      if (last) return;
    }
  }
  await Promise.all([train().finally(() => done.abort()), revokeUntil(stage, done.signal)]);
}

const judge = ({ runs, figures }: Scene, native: Run): Finding[] => [
  sameLosses(runs[0], native),
  atLeast('times that the leases went back', figures.returns ?? NaN, RETURNS),
];

export const REVOKE: Script = {
  runs: { revoked: 'resnet101:1.5:loopback:untimed:--pause=between-steps:--steps=1000' },
  direct,
  judge,
};
