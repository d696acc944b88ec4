import { expect, test } from 'vitest';
import { MiB } from '../../src/sizes.js';
import { eventually, HUVM, server } from '../support/server.js';

test('status fits 100 columns, and says who holds what, each peak and verdict, and who is stopped', async () => {
  const { job, run, status, metrics } = await server({ lendGpus: ['1'], maxLease: 32 * MiB });
  const name = `a-${'very-'.repeat(30)}long-name`;
  const [small] = await Promise.all([
    job(2, 64, ['--name=small']),
    job(0, 128, ['--gpu-memory=64m', `--name=${name}`]),
    job(0, 96, ['--gpu-memory=32m', '--name=alone', '--no-borrow']),
  ]);
  await small.hold(8);
  small.child.kill('SIGSTOP');
  const text = await eventually(() => {
    const { stdout } = run([HUVM, 'status']);
    expect(stdout).toMatch(/^small +stopped +\d+ +2 +64 MiB +fits .* 100%$/m);
    expect(stdout).toMatch(/^1 .* 32 MiB lent to a-very-/m);
    expect(stdout).toMatch(
      /^alone +running .* 96 MiB +32 MiB .*\n.*job\.js\n {2}about \d+% of native speed: it has no peers/m,
    );
    return stdout;
  });
  expect(text).toMatch(/ 32 MiB held by alone$/m);
  expect(text).toMatch(/cannot lend: it is not in --lend-gpus$/m);
  expect(text.split('\n').filter((line) => line.length > 100)).toEqual([]);

  // A job's first verdicts rest on few samples.
  const { verdict, contexts } = await eventually(async () => {
    const alone = (await status()).jobs.find(({ job }) => job === 'alone')!;
    // On the emulated clock it does little but wait. In real time it mostly sleeps.
    expect(alone.verdict.speed).toBeLessThan(0.5);
    return alone;
  });
  expect(verdict).toMatchObject({ cause: 'no-peers', remedy: 'leave that flag out' });
  expect(contexts[0]).toMatchObject({
    noPeers: 'it runs with --no-borrow',
    stallShare: expect.closeTo(1 - verdict.speed),
  });
  const series = await metrics();
  expect(series).toMatch(/^huvm_job_verdict_info{cause="no-peers",remedy="leave that flag out",job_id="alone".* 1$/m);
  expect(series).toMatch(/^huvm_job_speed_ratio{job_id="alone".* 0\.[0-4]/m);
  expect(series).not.toMatch(/^huvm_job_speed_ratio{job_id="small"/m);
});
