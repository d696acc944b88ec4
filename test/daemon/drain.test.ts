// `huvm drain`, with the real hook and the real daemon, on three GPUs of 256 MiB.
import { chmodSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { isStopped } from '../../src/background.js';
import { startDaemon } from '../../src/bench/daemon.js';
import { readDrains } from '../../src/daemon/drains.js';
import { MiB } from '../../src/sizes.js';
import { frozenGroups } from '../../src/wake.js';
import { as, canBe, FIRST } from '../support/clients.js';
import { scratchFile } from '../support/replays.js';
import { eventually, HUVM, JOB, server } from '../support/server.js';

async function lending() {
  const site = await server({ lendGpus: ['1'] });
  const borrower = await site.job(0, 160, ['--gpu-memory=64m']);
  const borrows = () => eventually(async () => expect((await borrower.on(1)).heldBytes).toBeGreaterThan(0));
  await borrows();
  /** What a job without huvm can get of GPU 1, in MiB. Its context takes 6, and a block 4. */
  async function roomForOthers() {
    const other = site.start(JOB, { ...site.onMachine(), CUDA_VISIBLE_DEVICES: '1' });
    const held = await other.fill();
    await other.end();
    return held;
  }
  async function restart() {
    const next = await startDaemon({ socket: site.socket, env: site.onMachine(), lendGpus: ['1'] });
    onTestFinished(() => next.stop());
  }
  const huvm = (...args: string[]) => site.run([HUVM, ...args], site.onMachine());
  return { ...site, borrower, borrows, roomForOthers, restart, huvm };
}

test('a drained GPU is free at once, and stays so across a restart until every reason is withdrawn', async () => {
  const { huvm, borrower, borrows, roomForOthers, daemon, restart, status, machine } = await lending();
  expect(huvm('drain', '1', '2')).toMatchObject({ status: 0, stderr: '' });
  expect((await status()).gpus[1]).toMatchObject({ freeBytes: 256 * MiB, notLending: 'it is drained (operator)' });
  expect(await roomForOthers()).toBe(248);
  huvm('drain', '--reason=slurm-7', `0,${machine.gpus[1].uuid}`);

  await daemon.stop('SIGKILL');
  await restart();
  await eventually(async () => expect(await borrower.on(1)).toMatchObject({ leaseBytes: 0 }));
  huvm('undrain', '--reason=slurm-7', '1');
  expect((await status()).gpus.map(({ drains }) => drains)).toEqual([['slurm-7'], ['operator'], ['operator']]);
  expect(huvm('undrain', '1')).toMatchObject({ status: 0, stderr: '' });
  await borrows();
  expect(await borrower.end()).toBe(0);
});

test('a drain that is made while the daemon is away waits for the borrower, and binds the next daemon', async () => {
  const { borrower, daemon, restart, status, start, onMachine, socket } = await lending();
  await daemon.stop('SIGKILL');
  const drain = start([HUVM, 'drain', '1'], onMachine());
  await eventually(() => expect(readDrains(socket)).toHaveLength(1));
  await restart();
  expect(await drain.end()).toBe(0);
  expect((await status()).gpus[1]).toMatchObject({ freeBytes: 256 * MiB, drains: ['operator'] });
  expect(await borrower.end()).toBe(0);
});

test('a stopped borrower holds a drain up, unless it is woken; then it is stopped again', async () => {
  const { huvm, borrower, roomForOthers } = await lending();
  borrower.child.kill('SIGSTOP');
  expect(huvm('drain', '--timeout=0.5', '1')).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(`by process ${borrower.child.pid} (suspended: try --wake); the drain stands`),
  });
  expect(huvm('drain', '--wake', '1').status).toBe(0);
  expect([await roomForOthers(), isStopped(borrower.child.pid!)]).toEqual([248, true]);
  borrower.child.kill('SIGCONT');
  expect(await borrower.end()).toBe(0);
});

test('a borrower that has slept through a restart of the daemon is woken too', async () => {
  const { huvm, borrower, roomForOthers, daemon, restart, status } = await lending();
  borrower.child.kill('SIGSTOP');
  await daemon.stop();
  await restart();
  await eventually(async () =>
    expect((await status()).gpus[1]).toMatchObject({ borrowers: [], strangers: [borrower.child.pid] }),
  );
  expect(huvm('drain', '--wake', '1').status).toBe(0);
  expect([await roomForOthers(), isStopped(borrower.child.pid!)]).toEqual([248, true]);
});

test("a drain does not wait for the GPU's own jobs", async () => {
  const { job, run } = await server();
  await job(1, 8);
  expect(run([HUVM, 'drain', '--timeout=30', '1']).status).toBe(0);
});

test('only the frozen groups of a process are thawed, in either version of cgroups, and frozen again', () => {
  const root = dirname(scratchFile('none'));
  const files = {
    'job/cgroup.freeze': '1\n',
    'job/task/cgroup.freeze': '0\n',
    'other/cgroup.freeze': '1\n',
    'freezer/job/task/freezer.self_freezing': '1\n',
    'freezer/job/task/freezer.state': 'FROZEN\n',
  };
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(root, name)), { recursive: true });
    writeFileSync(join(root, name), text);
  }
  const states = () => Object.keys(files).map((name) => readFileSync(join(root, name), 'utf8').trim());
  const groups = frozenGroups('6:freezer:/job/task\n4:memory:/other\n0::/job/task\n', root);
  for (const group of groups) group.thaw();
  expect(states()).toEqual(['0', '0', '1', '1', 'THAWED']);
  for (const group of groups) group.freeze();
  expect(states()).toEqual(['1', '0', '1', '1', 'FROZEN']);
});

test('bad input drains nothing', async () => {
  const { run, status } = await server();
  expect(run([HUVM, 'drain', '1', '7']).stderr).toMatch(/^huvm: there is no GPU "7".*\n$/);
  expect(run([HUVM, 'drain', '--reason=../x', '1']).stderr).toMatch(/^huvm: .*1 to 64 letters.*\n$/);
  expect((await status()).gpus[1].drains).toEqual([]);
});

test.runIf(canBe(FIRST))('another user cannot drain, even beside a socket in a shared folder', async () => {
  const { run, status, socket } = await server();
  for (const mode of [0o755, 0o1777]) {
    chmodSync(dirname(socket), mode);
    expect(run(as(FIRST, [HUVM, 'drain', '1']))).toMatchObject({ status: 1, stderr: expect.stringMatching(/root/) });
  }
  expect((await status()).gpus[1].drains).toEqual([]);
});
