// One user must not harm another. The neighbour is a real job of a second user, so this needs root.
import { spawnSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { loadConfig } from '../../src/daemon/config.js';
import { jobEnvironment, type JobOptions } from '../../src/environment.js';
import { packageRoot } from '../../src/paths.js';
import { Tag } from '../../src/protocol/messages.js';
import { Writer } from '../../src/protocol/wire.js';
import { GiB, MiB } from '../../src/sizes.js';
import { as, canBe, client, FIRST, hello, received, SECOND, stats } from '../support/clients.js';
import { configFile, eventually, HUVM, JOB, server } from '../support/server.js';

async function sharedServer(config: object, nodeOptions = '') {
  const site = await server({ config: configFile(config), lendGpus: [] }, undefined, { NODE_OPTIONS: nodeOptions });
  spawnSync('chmod', ['-R', 'a+rwX', dirname(site.socket)]);
  const contextOf = async (name: string) => (await site.status()).jobs.find(({ job }) => job === name)!.contexts[0];
  function jobOf(uid: number, options: Partial<JobOptions>) {
    const hook = jobEnvironment({ socket: site.socket, hostMemory: GiB, quiet: true, ...options }, {});
    return site.start(as(uid, JOB), { ...site.onMachine(), ...hook, JOB_TURN_MS: '2' });
  }
  async function neighbourGetsPlan() {
    const neighbour = jobOf(FIRST, { job: 'neighbour', gpuMemory: 32 * MiB });
    await neighbour.hold(64);
    await eventually(async () => expect((await contextOf('neighbour')).planId).toBeGreaterThan(0));
    return neighbour;
  }
  return { ...site, contextOf, jobOf, neighbourGetsPlan };
}

/** A message with the allocations of blocks 1 to `count`, or with a launch for each list of blocks. */
function allocations(count: number, bytes: number): Buffer {
  const writer = new Writer().number(Tag.records);
  for (let id = 1; id <= count; id++) writer.number(1, id, 0, bytes, 0);
  return writer.finish();
}
function launches(names: number[][]): Buffer {
  const writer = new Writer().number(Tag.records);
  names.forEach((ids, serial) =>
    writer.number(3, serial, 0, 1, 0, 1, 0, 0).list(ids, (id) => writer.number(2 * id + 1)),
  );
  return writer.finish();
}
const upTo = (count: number) => Array.from({ length: count }, (_, at) => at + 1);

describe.runIf(canBe(FIRST))('a neighbour', () => {
  test('gets a plan while huge jobs are planned for, and their planning ends with them', async () => {
    const { socket, machine, daemon, status, run, neighbourGetsPlan } = await sharedServer({});
    const [blocks, blockBytes] = [12_000, 8 * MiB];
    const step = launches(upTo(blocks).map((id) => [id]));
    const report = stats(0, () => 0, { frames: 24_000, hostLimitBytes: 1024 * GiB });
    const messages = [report, allocations(blocks, blockBytes), step, step, step, step, report];
    // A job goes on while its plan is made.
    for (let id = 1; id <= 2000; id++) messages.push(launches([[id]]), report);
    const huge = upTo(4).map((job) =>
      client(socket, hello({ job: `huge-${job}`, gpu: machine.gpus[1].uuid }), ...messages),
    );

    const neighbour = await neighbourGetsPlan();
    expect(run(as(FIRST, [HUVM, 'suspend', 'neighbour'])).status).toBe(0);
    const runningThreads = () =>
      readdirSync(`/proc/${daemon.pid}/task`).filter((id) =>
        readFileSync(`/proc/${daemon.pid}/task/${id}/stat`, 'utf8').includes(') R '),
      ).length;
    for (const job of huge) job.destroy();
    neighbour.child.kill('SIGKILL');
    await eventually(async () => expect([(await status()).jobs, runningThreads()]).toEqual([[], 0]));
    expect(daemon.log()).not.toMatch(/planning failed|cut off/);
  });

  test("gets a plan after a flood of records that is larger than the daemon's heap", async () => {
    const config = { user: { historyMemory: '16m' } };
    const { socket, machine, daemon, neighbourGetsPlan } = await sharedServer(config, '--max-old-space-size=96');
    const batch = launches(Array(25).fill(upTo(20_000)));
    const flood = client(
      socket,
      hello({ gpu: machine.gpus[1].uuid }),
      stats(0, () => 0),
      allocations(20_000, MiB),
    );
    const synced = received(flood, Tag.synced);
    flood.write(Buffer.concat([...Array(36).fill(batch), new Writer().number(Tag.sync).finish()]));
    await synced;
    expect(await (await neighbourGetsPlan()).end()).toBe(0);
    expect(daemon.log()).not.toMatch(/planning failed|cut off/);
  });

  // The card's room is 218 MiB for one job, and 212 MiB for two.
  const { usersPerGpu } = loadConfig(join(packageRoot, 'deploy/config.json'));
  test.each([0, 64])('gets its share from an idle job that is full, with %i MiB of host memory', async (host) => {
    const { jobOf, contextOf } = await sharedServer({ usersPerGpu });
    const full = jobOf(SECOND, { job: 'full', hostMemory: host * MiB });
    const held = await full.fill();
    expect(held).toBeGreaterThanOrEqual(218 / usersPerGpu! + host - 16);
    await full.tell('idle');
    const neighbour = jobOf(FIRST, { job: 'neighbour' });
    await neighbour.hold(240);
    const rest = 212 * (1 - 1 / usersPerGpu!);
    await eventually(async () => expect((await contextOf('neighbour')).cardBytes / MiB).toBeGreaterThan(rest - 16));
    expect([await full.end(), await neighbour.end()]).toEqual([0, 0]);
  });

  test("is not crowded out by a user's further jobs either", async () => {
    const { jobOf } = await sharedServer({ usersPerGpu: 2 });
    let held = 0;
    for (const job of ['a', 'b', 'c']) held += await jobOf(SECOND, { job, hostMemory: 0 }).fill();
    // No budget falls below eight frames.
    expect(held).toBeLessThanOrEqual(218 / 2 + 2 * 8 * 2);
  });
});

test('a job whose host limit has room still gets the whole card, and can be suspended', async () => {
  const { job, run } = await server({ config: configFile({ usersPerGpu: 4 }), lendGpus: [] });
  const alone = await job(0, 200, ['--name=alone', '--host-memory=224m']);
  expect(await alone.context()).toMatchObject({ cardBytes: expect.toSatisfy((b) => b >= 200 * MiB), hostBytes: 0 });
  expect([run([HUVM, 'suspend', 'alone']).status, run([HUVM, 'resume', 'alone']).status]).toEqual([0, 0]);
  expect(await alone.end()).toBe(0);
});
