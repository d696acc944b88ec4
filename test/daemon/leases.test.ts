// The real hook and the real daemon, on three GPUs of 256 MiB.
import { expect, test } from 'vitest';
import { MiB } from '../../src/sizes.js';
import { eventually, HUVM, JOB, server } from '../support/server.js';

const SMALL = ['--gpu-memory=64m'];

test('the overflow goes to a donor that the job cannot see, until a foreign process appears there', async () => {
  const { job, start, onMachine, status, daemon } = await server({ lendGpus: ['1'] });
  const borrower = await job(0, 128, SMALL);
  await eventually(async () => expect((await borrower.on(1)).heldBytes).toBeGreaterThanOrEqual(64 * MiB));
  expect((await borrower.context()).bytes.toHost).toBe(0);
  expect((await status()).gpus[1]).toMatchObject({ reclaims: 0 });

  const foreign = start(JOB, { ...onMachine(), CUDA_VISIBLE_DEVICES: '1' });
  await foreign.hold(4);
  await eventually(async () => expect(await borrower.on(1)).toMatchObject({ leaseBytes: 0, heldBytes: 0 }));
  expect((await status()).gpus[1]).toMatchObject({ reclaims: 1, notLending: expect.stringMatching(/not huvm's/) });
  expect(daemon.log()).toContain('reclaiming a lease');
  await foreign.hold(240);

  await foreign.end();
  await eventually(async () => expect((await borrower.on(1)).heldBytes).toBeGreaterThan(0));
  expect(await borrower.end()).toBe(0);
});

test("a donor's own job gets its card back, and then borrows in turn", async () => {
  const { job } = await server({ lendGpus: ['0', '1'] });
  const first = await job(0, 160, SMALL);
  const second = await job(1, 4);
  await eventually(async () => expect((await first.on(1)).heldBytes).toBeGreaterThanOrEqual(96 * MiB));
  const { budgetBytes } = await second.context();
  expect(budgetBytes).toBeGreaterThan(200 * MiB);

  await second.hold(280);
  await eventually(async () => {
    expect((await second.context()).cardBytes).toBeGreaterThan(budgetBytes - 8 * MiB);
    expect((await second.on(0)).heldBytes).toBeGreaterThan(0);
    expect((await first.on(1)).heldBytes).toBeLessThan(16 * MiB);
  });
  expect([await first.end(), await second.end()]).toEqual([0, 0]);
});

test('two borrowers share a donor equally, and the one that is left gets it all', async () => {
  const { job, status } = await server({ lendGpus: ['2'], maxLease: 64 * MiB });
  const first = await job(0, 160, SMALL);
  const second = await job(1, 160, SMALL);
  const half = { leaseBytes: 32 * MiB, heldBytes: 32 * MiB };
  await eventually(async () => expect([await first.on(2), await second.on(2)]).toMatchObject([half, half]));
  expect((await status()).gpus[2].reclaims).toBe(1);

  first.child.kill('SIGKILL');
  await eventually(async () => expect((await second.on(2)).heldBytes).toBe(64 * MiB));
  expect((await status()).jobs).toHaveLength(1);
  expect(await second.end()).toBe(0);
});

test("a stopped borrower does not hold up the donor's job", async () => {
  const { job } = await server({ lendGpus: ['1'] });
  const borrower = await job(0, 200, SMALL);
  await eventually(async () => expect((await borrower.on(1)).heldBytes).toBeGreaterThan(128 * MiB));
  borrower.child.kill('SIGSTOP');
  // Nor is it refused memory for the borrower's sake, although its host limit would not hold the difference.
  const owner = await job(1, 200, ['--host-memory=16m']);
  expect(await owner.end()).toBe(0);
  borrower.child.kill('SIGCONT');
  expect(await borrower.end()).toBe(0);
});

test('a donor that damages data is dropped, with a log line and a metric', async () => {
  const { job, onMachine, daemon, metrics, machine } = await server({ lendGpus: ['1'] });
  const borrower = await job(0, 128, SMALL, onMachine({ corrupt: [1] }));
  await eventually(async () => expect(await borrower.on(1)).toMatchObject({ failed: true, leaseBytes: 0 }));
  expect(await metrics()).toContain(`huvm_gpu_donor_failures_total{UUID="${machine.gpus[1].uuid}"} 1`);
  expect(daemon.log()).toContain('a donor failed');
  expect(await borrower.end()).toBe(0);
});

test('SIGUSR2 takes all leases back, and grants them again', async () => {
  const { job, daemon } = await server({ lendGpus: ['1'], maxLease: 16 * MiB });
  const borrower = await job(0, 128, [...SMALL, '--loopback-peer=16m']);
  for (const lending of [false, true]) {
    process.kill(daemon.pid, 'SIGUSR2');
    const holding = async () => (await borrower.context()).donors.map(({ heldBytes }) => heldBytes > 0);
    await eventually(async () => expect(await holding()).toEqual([lending, lending]));
  }
  expect(await borrower.end()).toBe(0);
});

test('the demand policy gets no lease, and a loopback donor its whole size', async () => {
  const { job } = await server({ lendGpus: ['1'] });
  const flags = ['--gpu-memory=32m', '--loopback-peer=16m'];
  const leases = async (policy: string) =>
    (await (await job(0, 4, flags, { HUVM_POLICY: policy })).context()).donors.map(({ leaseBytes }) => leaseBytes);
  expect(await leases('demand')).toEqual([0, 0]);
  expect((await leases('demand-peer'))[0]).toBe(16 * MiB);
});

test('what lies idle on a donor is written back, so that its lease goes back with no copy', async () => {
  const { job, daemon, status } = await server({ lendGpus: ['1'] });
  const borrower = await job(0, 128, SMALL, { JOB_STARTS_IDLE: '1' });
  const before = await eventually(async () => {
    const { bytes } = await borrower.context();
    expect(bytes.toHost).toBeGreaterThanOrEqual(64 * MiB);
    return bytes;
  });
  expect((await borrower.on(1)).heldBytes).toBeGreaterThanOrEqual(64 * MiB);
  process.kill(daemon.pid, 'SIGUSR2');
  await eventually(async () => expect((await status()).gpus[1]).toMatchObject({ lentBytes: 0, overdueBytes: 0 }));
  expect((await borrower.context()).bytes.toHost - before.toHost).toBeLessThanOrEqual(4 * MiB);
  expect((await status()).gpus[1].reclaimSeconds).toBeGreaterThan(0);
  expect(await borrower.end()).toBe(0);
});

test('a job survives the loss of a donor once all of its data there has been written back', async () => {
  const { job, run, onMachine } = await server({ lendGpus: ['1'] });
  const borrower = await job(0, 128, SMALL, { JOB_STARTS_IDLE: '1' });
  await eventually(async () => expect((await borrower.context()).bytes.toHost).toBeGreaterThanOrEqual(64 * MiB));
  await borrower.tell('wait');
  // The hook looks at its copies before it reports.
  await borrower.hold(124);
  await eventually(async () => expect((await borrower.context()).liveBytes).toBe(124 * MiB));
  run(JOB, { ...onMachine({ lose: [{ gpu: 1, atMs: 0 }] }), CUDA_VISIBLE_DEVICES: '2' });
  await eventually(async () => expect(await borrower.on(1)).toMatchObject({ failed: true, heldBytes: 0 }));
  expect(await borrower.end()).toBe(0);
});

test('a donor without jobs of its own goes before one that has some', async () => {
  const { job } = await server();
  await job(0, 4);
  const borrower = await job(2, 128, SMALL);
  await eventually(async () => expect((await borrower.on(1)).heldBytes).toBeGreaterThanOrEqual(64 * MiB));
  expect(await borrower.on(0)).toMatchObject({ leaseBytes: 0, heldBytes: 0 });
  await borrower.hold(400);
  await eventually(async () => expect((await borrower.on(0)).heldBytes).toBeGreaterThan(0));
  expect(await borrower.end()).toBe(0);
});

test.each([
  ['--no-borrow', 'with every GPU in sight', []],
  ['--donor-gpus=none', 'with --gpu', ['--gpu=0']],
])('a job borrows nothing under %s %s, and still gets a plan', async (flag, _, more) => {
  const { start, status } = await server();
  const job = start([HUVM, 'run', '--quiet', ...SMALL, flag, ...more, '--', ...JOB], { JOB_TURN_MS: '2' });
  await job.hold(96);
  await eventually(async () => expect((await status()).jobs[0].contexts[0].planId).toBeGreaterThan(0));
  const { gpus, jobs } = await status();
  expect([gpus.map(({ leasedBytes }) => leasedBytes), jobs[0].contexts[0].bytes.toPeer]).toEqual([[0, 0, 0], 0]);
  expect(await job.end()).toBe(0);
});
