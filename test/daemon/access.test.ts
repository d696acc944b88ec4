// Who may do what, with real users, and what happens to clients that misbehave.
import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync } from 'node:fs';
import { dirname } from 'node:path';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { jobEnvironment } from '../../src/environment.js';
import { PROTOCOL_VERSION, Tag } from '../../src/protocol/messages.js';
import { readBodies, Reader, Writer } from '../../src/protocol/wire.js';
import { GiB, MiB } from '../../src/sizes.js';
import { sum } from '../../src/sum.js';
import { as, canBe, client, FIRST, hello, SECOND, stats } from '../support/clients.js';
import { scratchFile } from '../support/replays.js';
import { configFile, eventually, HUVM, JOB, machineFile, server, user } from '../support/server.js';

describe.runIf(canBe(FIRST))('with two users (this needs root, and a checkout that they can read)', () => {
  async function sharedServer(config = {}) {
    const site = await server({ config: configFile(config), lendGpus: ['1'] });
    spawnSync('chmod', ['-R', 'a+rwX', dirname(site.socket)]);
    async function jobOf(uid: number, job: string, mebibytes: number, weight?: number) {
      const options = { socket: site.socket, job, weight, hostMemory: GiB, quiet: true };
      const started = site.start(as(uid, JOB), { ...site.onMachine(), ...jobEnvironment(options, {}) });
      await started.hold(mebibytes);
      return started;
    }
    const budgetsOf = async (uid: number) => {
      const jobs = (await site.status()).jobs.filter((job) => job.uid === uid);
      return sum(jobs, ({ contexts }) => contexts[0].budgetBytes) / MiB;
    };
    return { ...site, jobOf, budgetsOf };
  }

  test('a user controls only their own jobs, and root controls all', async () => {
    const { jobOf, run, status, daemon } = await sharedServer();
    const [first, second, twin] = [
      await jobOf(FIRST, 'train', 8),
      await jobOf(SECOND, 'other', 8),
      await jobOf(SECOND, 'train', 8),
    ];
    const states = async () => (await status()).jobs.map(({ uid, contexts }) => `${uid} ${contexts[0].state}`);
    for (const id of ['other', String(second.child.pid)]) {
      expect(run(as(FIRST, [HUVM, 'suspend', id]))).toMatchObject({
        status: 1,
        stderr: `huvm: job "${id}" is another user's\n`,
      });
    }
    await eventually(() => expect(daemon.log()).toMatch(/refused control/));
    expect(run(as(FIRST, [HUVM, 'suspend', 'train'])).status).toBe(0);
    expect(run([HUVM, 'suspend', 'other']).status).toBe(0);
    expect(run(as(FIRST, [HUVM, 'resume', 'other'])).status).toBe(1);
    expect(await states()).toEqual([`${FIRST} suspended`, `${SECOND} suspended`, `${SECOND} running`]);
    expect(run([HUVM, 'resume', 'train']).stderr).toMatch(/several users/);
    expect(run([HUVM, 'resume', String(first.child.pid)]).status).toBe(0);
    expect(run(as(SECOND, [HUVM, 'resume', 'other'])).status).toBe(0);
    expect([await first.end(), await second.end(), await twin.end()]).toEqual([0, 0, 0]);
  });

  test('neither many jobs nor a high weight win a user more of a card, unless the operator says so', async () => {
    for (const [users, ratio] of [
      [{}, 1],
      [{ [FIRST]: { maxWeight: 2 } }, 2],
    ] as const) {
      const { jobOf, budgetsOf } = await sharedServer({ users });
      await Promise.all([jobOf(FIRST, 'a', 160, 1000), jobOf(FIRST, 'b', 160, 1000), jobOf(SECOND, 'c', 160)]);
      await eventually(async () =>
        expect(Math.abs((await budgetsOf(FIRST)) / (await budgetsOf(SECOND)) / ratio - 1)).toBeLessThan(0.15),
      );
    }
  });

  test("a user's limits are theirs by the socket, whatever their jobs are called", async () => {
    const { jobOf, budgetsOf } = await sharedServer({ users: { [FIRST]: { gpuMemory: '64m' } } });
    await Promise.all([jobOf(FIRST, 'same', 100), jobOf(FIRST, 'else', 100), jobOf(SECOND, 'same', 100)]);
    await eventually(async () => expect([await budgetsOf(FIRST), (await budgetsOf(SECOND)) > 100]).toEqual([64, true]));
  });

  test('neither the command line nor the hook trusts another user who listens in a shared folder', async () => {
    const socket = scratchFile('huvm.sock');
    chmodSync(dirname(socket), 0o1777);
    const { start, run } = user({ HUVM_SOCKET: socket });
    const daemon = start(as(FIRST, [HUVM, 'daemon', '--listen=none', '--emulate', 'h200']));
    await daemon.line();
    expect(run(as(FIRST, [HUVM, 'status'])).status).toBe(0);
    expect(run([HUVM, 'status'])).toMatchObject({ status: 1, stderr: expect.stringMatching(/another user listens/) });
    const { onMachine } = await server({}, machineFile());
    const job = spawnSync(JOB[0], JOB.slice(1), {
      input: '2\n',
      encoding: 'utf8',
      env: { ...onMachine(), ...jobEnvironment({ socket }, {}) },
    });
    expect(job).toMatchObject({ status: 0, stderr: expect.stringMatching(/without the daemon: another user listens/) });
  });
});

test('whatever clients claim, they are granted no more than their limits, and the daemon goes on', async () => {
  const limits = { gpuMemory: '64m', peerMemory: '32m' };
  const { socket, machine, status, metrics } = await server({ config: configFile({ user: limits }) });
  const [gpu, ...donors] = machine.gpus.map(({ uuid }) => uuid);
  const values = fc.sample(fc.oneof(fc.nat(), fc.maxSafeNat(), fc.constant(0)), { seed: 1, numRuns: 5000 });
  const lie = () => stats(2, () => values.pop()!);
  const liars = ['a', 'b', 'c'].map((job) => client(socket, hello({ job, gpu, donors, weight: 1000 }), lie()));
  const budgets: number[] = [];
  for (const liar of liars) {
    const listen = async () => {
      for await (const body of readBodies(liar)) {
        const reader = new Reader(body);
        if (reader.number() === Tag.limits) budgets.push(reader.number());
      }
    };
    listen().catch(() => {});
  }
  for (let round = 0; round < 30; round++) {
    for (const liar of liars) liar.write(lie());
    await metrics();
    expect(sum((await status()).gpus, ({ leasedBytes }) => leasedBytes)).toBeLessThanOrEqual(32 * MiB);
  }
  expect(budgets.length).toBeGreaterThan(10);
  expect(Math.max(...budgets)).toBeLessThanOrEqual(64 * MiB);
  expect(await status()).toMatchObject({ cutOff: 0, jobs: [{}, {}, {}] });
});

test('garbage, oversized messages, floods and silence are cut off with a log line, while a job goes on', async () => {
  const { socket, daemon, status, machine, job } = await server();
  const bystander = await job(0, 128, ['--gpu-memory=64m']);
  const greeting = [hello({ gpu: machine.gpus[1].uuid }), stats(0, () => 0)];
  const header = (bytes: number) => Buffer.from(Uint32Array.of(bytes).buffer);
  const cases: [Buffer[], RegExp][] = [
    [[], /not done its part within 10 s/],
    [[Buffer.from('GET / HTTP/1.1\r\n\r\n')], /over the limit of 16 MiB/],
    [[header(MiB)], /a first message .* over the limit of 64 KiB/],
    [[header(0)], /ends too early/],
    [[new Writer().number(Tag.sync).finish()], /not hello/],
    [
      [hello({ version: PROTOCOL_VERSION + 1 })],
      RegExp(`speaks protocol ${PROTOCOL_VERSION + 1}, and this daemon ${PROTOCOL_VERSION}`),
    ],
    [[hello({ gpu: 'GPU-x' })], /not one of this daemon's/],
    [[hello({ gpu: machine.gpus[1].uuid, weight: 0 })], /makes no sense/],
    [[...greeting, stats(3, () => 0)], /do not match its donors/],
    [[...greeting, Buffer.concat(Array(200_000).fill(greeting[1]))], /messages a second/],
  ];
  await Promise.all(
    cases.map(([messages]) => new Promise((resolve) => client(socket, ...messages).on('close', resolve))),
  );
  for (const [, reason] of cases) await eventually(() => expect(daemon.log()).toMatch(reason));

  const hoarders = Array.from({ length: 5 }, () => client(socket, ...greeting, header(16 * MiB)));
  await Promise.race(hoarders.map((hoarder) => once(hoarder, 'close')));
  await eventually(() => expect(daemon.log()).toMatch(/64 MiB of messages on their way/));
  const crowd = Array.from({ length: 1024 }, () => client(socket));
  await eventually(() => expect(daemon.log()).toMatch(/a user can have 1024 connections/));
  for (const each of [...hoarders, ...crowd]) each.destroy();

  await eventually(async () => expect((await status()).jobs).toHaveLength(1));
  expect((await bystander.context()).donors[0].leaseBytes).toBeGreaterThan(0);
  expect(await bystander.end()).toBe(0);
});
