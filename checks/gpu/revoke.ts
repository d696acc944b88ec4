// Leases are taken back as soon as the job uses them, and granted again as soon as they are empty.
import { sum } from '../../src/sum.js';
import { atLeast, type Finding } from '../support/findings.js';
import type { Script } from './lab.js';
import { sameLosses, type Run } from './run.js';
import { REFERENCE_STEPS } from './spec.js';
import type { Sample, Scene, Studio } from './studio.js';

const RETURNS = 20;
/** Enough for a plan to take over. */
const MIN_STEPS = 12;

const borrowedBytes = ({ jobs }: Sample): number => sum(jobs.revoked?.donors ?? [], ({ heldBytes }) => heldBytes);

async function revokeUntil(studio: Studio, done: AbortSignal): Promise<void> {
  const daemon = await studio.testbed.daemon();
  const { figures } = studio.scene;
  while (await studio.markWhen(`borrowed ${figures.returns}`, (sample) => borrowedBytes(sample) > 0, done)) {
    daemon.toggleLending();
    const isBack = (sample: Sample): boolean => sample.jobs.revoked !== undefined && borrowedBytes(sample) === 0;
    if (await studio.markWhen(`returned ${figures.returns}`, isBack, done)) figures.returns++;
    daemon.toggleLending();
  }
}

async function direct(studio: Studio): Promise<void> {
  const [job] = studio.trainers;
  const { figures } = studio.scene;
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
  await Promise.all([train().finally(() => done.abort()), revokeUntil(studio, done.signal)]);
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
