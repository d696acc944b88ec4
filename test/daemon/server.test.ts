import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { expect, test } from 'vitest';
import { startDaemon } from '../../src/bench/daemon.js';
import { loadConfig } from '../../src/daemon/config.js';
import { GiB, MiB } from '../../src/sizes.js';
import { scratchFile } from '../support/replays.js';
import { configFile, eventually, HUVM, JOB, machineFile, server, user } from '../support/server.js';

test('a job that the daemon turns away says why, once, and goes on alone', async () => {
  const { start } = await server();
  const job = start(['sh', '-c', 'exec "$@" 2>&1', 'sh', HUVM, 'run', 'env', 'HUVM_POLICY=new', ...JOB]);
  job.child.stdin.write('2\n');
  expect(await job.line()).toMatch(/^huvm: going on without the daemon: HUVM_POLICY is not one of/);
  expect([await job.line(), await job.end()]).toEqual(['2', 0]);
});

test('a restart leaves a suspended job suspended, and a borrower what it holds', async () => {
  const { job, run, daemon, socket, onMachine, status } = await server({ lendGpus: ['1'] });
  const [borrower, sleeper] = [await job(0, 128, ['--gpu-memory=64m']), await job(2, 8, ['--name=sleeper'])];
  run([HUVM, 'suspend', 'sleeper']);
  await daemon.stop();
  const next = await startDaemon({ socket, env: onMachine(), lendGpus: ['1'] });
  await eventually(async () => expect((await status()).jobs).toHaveLength(2));
  await eventually(async () =>
    expect(await sleeper.context()).toMatchObject({
      state: 'suspended',
      budgetBytes: expect.toSatisfy((bytes) => bytes < GiB / 8),
    }),
  );
  expect([(await borrower.on(1)).heldBytes >= GiB / 16, (await status()).gpus[1].reclaims]).toEqual([true, 0]);
  expect(run([HUVM, 'resume', 'sleeper']).status).toBe(0);
  expect([await borrower.end(), await sleeper.end()]).toEqual([0, 0]);
  await next.stop();
});

test('/healthz says whether jobs can reach the daemon', async () => {
  const { daemon, socket } = await server();
  const health = async () => (await fetch(new URL('/healthz', daemon.metricsUrl))).status;
  expect(await health()).toBe(200);
  rmSync(socket);
  expect(await health()).toBe(503);
});

test('a config file reads the same however it was saved, and a mistake in it gets its line', () => {
  const saved =
    '\ufeff{ \r\n\r\n  // for everyone\r\n  "user": { "gpuMemory": "16 GIB" },  \r\n  "users": { "root": {} },\r\n}';
  expect(loadConfig(scratchFile('config.json', saved))).toEqual({
    user: { gpuMemory: 16 * GiB },
    users: new Map([[0, {}]]),
  });
  const mistakes = {
    '"hedroom": "1g"': /Unrecognized key: "hedroom"/,
    '"job": { "gpuMemory": 16 }': /job.gpuMemory: .*a bare number is bytes/,
    '"listen": "9486"': /listen: expected HOST:PORT/,
    '"users": { "root": {}, "0": {} }': /uid 0 is listed twice/,
    '"usersPerGpu": 0': /usersPerGpu: Too small/,
  };
  for (const [line, message] of Object.entries(mistakes)) {
    const load = () => loadConfig(scratchFile('config.json', `{\n${line}\n}`));
    expect(load).toThrow(/config.json:2: /);
    expect(load).toThrow(message);
  }
});

test('--check starts nothing, warns of an unknown user, and fails for what would stop the daemon', () => {
  const socket = scratchFile('huvm.sock');
  const check = (config: object) =>
    user({ HUVM_SOCKET: socket }).run([HUVM, 'daemon', '--check', '--emulate=h200', '--config', configFile(config)]);
  expect(check({ users: { 'no such user': {} } })).toMatchObject({
    status: 0,
    stderr: expect.stringMatching(/^huvm: warning: .*there is no user "no such user".*\n$/),
  });
  expect(check({ headroom: 'much' })).toMatchObject({ status: 1, stderr: expect.stringMatching(/:1: headroom/) });
  expect(check({ lendGpus: [1] })).toMatchObject({ status: 1, stderr: expect.stringMatching(/no GPU "1"/) });
  expect(readdirSync(dirname(socket))).toEqual([]);
});

test('SIGHUP applies a new config file to running jobs, and a bad one changes nothing', async () => {
  const config = configFile({ job: { gpuMemory: '64m' }, users: { 'no such user': {} } });
  const { job, daemon } = await server({ config });
  const running = await job(0, 100);
  const budget = async () => (await running.context()).budgetBytes / MiB;
  async function reload(settings: object, line: RegExp) {
    writeFileSync(config, JSON.stringify(settings));
    process.kill(daemon.pid, 'SIGHUP');
    await eventually(() => expect(daemon.log()).toMatch(line));
  }
  expect([await budget(), daemon.log()]).toEqual([64, expect.stringContaining('there is no user')]);
  await reload({ job: { gpuMemory: '96m' } }, /reloaded the settings/);
  await eventually(async () => expect(await budget()).toBe(96));
  await reload({ job: { gpuMemory: 'all' } }, /is not a size.*the old settings stay/);
  await reload({ job: { gpuMemory: '32m' }, lendGpus: [9] }, /no GPU .*the old settings stay/);
  expect([(await (await job(1, 4)).context()).budgetBytes / MiB, await budget()]).toEqual([96, 96]);
  expect(await running.end()).toBe(0);
});

test('SIGUSR1 opens no debugger', async () => {
  // Were it to open, it would take a free port.
  const { daemon, status } = await server({}, undefined, { NODE_OPTIONS: '--inspect-port=0' });
  process.kill(daemon.pid, 'SIGUSR1');
  process.kill(daemon.pid, 'SIGUSR2');
  await eventually(() => expect(daemon.log()).toContain('lending is paused'));
  await status();
  await daemon.stop();
  expect(daemon.log()).not.toMatch(/debugger/i);
});

test('flags go before the config file', async () => {
  const { status } = await server({ config: configFile({ lendGpus: [0], headroom: '1t' }), lendGpus: ['1'] });
  expect((await status()).gpus.slice(0, 2).map(({ notLending }) => notLending)).toEqual([
    'it is not in --lend-gpus',
    'it has no spare memory',
  ]);
});

test("a job shares the machine of `huvm daemon --emulate`, and finds the daemon's successor", async () => {
  const socket = scratchFile('huvm.sock');
  const { start, run } = user({ HUVM_SOCKET: socket });
  const command = [HUVM, 'daemon', '--listen', 'none', '--emulate', machineFile()];
  const quietly = ['sh', '-c', 'exec "$@" 2>/dev/null', 'sh', ...command];
  const first = start(quietly);
  expect(await first.line()).toBe(`huvm: listening at ${socket}`);
  expect(run(command)).toMatchObject({ status: 1, stderr: expect.stringMatching(/another daemon/) });

  const job = start([HUVM, 'run', ...JOB]);
  await job.hold(100);
  first.child.kill('SIGKILL');
  await first.end();
  const second = start(quietly);
  await second.line();
  await eventually(() => {
    const { gpus, jobs } = JSON.parse(run([HUVM, 'status', '--json']).stdout);
    expect(jobs[0].contexts[0].cardBytes).toBeGreaterThanOrEqual(100 << 20);
    expect(gpus[0].freeBytes).toBeLessThan(156 << 20);
  });
  expect(await job.end()).toBe(0);
  await eventually(() => expect(run([HUVM, 'status']).stdout).toContain('No job'));
  second.child.kill();
  expect(await second.end()).toBe(0);
  expect(readdirSync(dirname(socket))).toEqual([]);
});

test('bad settings get one line, and leave nothing behind', () => {
  const [socket, file] = [scratchFile('huvm.sock'), scratchFile('notes', 'mine')];
  const { run } = user({ HUVM_SOCKET: socket });
  const refusal = (...flags: string[]) =>
    run([HUVM, 'daemon', '--emulate', 'h200', '--listen', 'none', ...flags]).stderr;
  expect(refusal('--listen', '9486')).toMatch(/^huvm: --listen "9486" is not HOST:PORT.*\n$/);
  expect(refusal('--lend-gpus', '0,1')).toMatch(/^huvm: there is no GPU "1".*\n$/);
  expect(refusal('--socket', `${socket}${'x'.repeat(100)}`)).toMatch(/^huvm: .*at most 107 bytes.*\n$/);
  expect(refusal('--socket', file)).toMatch(/^huvm: .*it is not a socket.*\n$/);
  expect([existsSync(socket), readFileSync(file, 'utf8')]).toEqual([false, 'mine']);
});
