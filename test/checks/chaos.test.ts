// A quick share of the checks that need no GPU.
import { dirname } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { buildJob } from '../../checks/chaos/job.js';
import { Playground } from '../../checks/chaos/playground.js';
import { crowd } from '../../checks/service/crowd.js';
import { restarts } from '../../checks/service/restarts.js';
import { scratchFile, smallTrace } from '../support/replays.js';

test('jobs that come, go, stop and die leave no wrong byte, deadlock or memory, and the check can tell', async () => {
  const playground = new Playground({ program: buildJob(dirname(scratchFile('none'))), patienceMs: 60_000 });
  onTestFinished(() => playground.close());
  const verdicts = [];
  for (const seed of [1, 2, 3, 4, 5]) verdicts.push(await playground.run(seed));
  expect(verdicts.flatMap(({ failure, logs }) => (failure ? [failure, logs] : []))).toEqual([]);
  expect(verdicts.some(({ counts }) => counts['runs seen to borrow'] && counts['runs seen to reclaim'])).toBe(true);
  expect((await playground.run(1, { ignoreWaits: true })).failure).toMatch(/wrong pages|failed with/);
});

test('replays verify while the daemon is killed and restarted', async () => {
  const findings = await restarts(3, [smallTrace(100)]);
  expect(findings.map(({ ok }) => ok)).toEqual([true, true]);
});

test("a crowd's series come and go with it", async () => {
  const findings = await crowd(20, 20, { scrapes: 1, settleMs: 0 });
  expect(findings.filter(({ what }) => what.includes('series')).map(({ ok }) => ok)).toEqual([true, true]);
});
