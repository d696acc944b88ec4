// The real plugin, daemon and hook, with a stand-in for the kubelet. `npm run check:kubernetes` uses a real one.
import { spawnSync } from 'node:child_process';
import { mkdirSync, readdirSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { Client, credentials, Server, ServerCredentials } from '@grpc/grpc-js';
import { expect, onTestFinished, test } from 'vitest';
import { ask } from '../../src/daemon/client.js';
import { seatSocket } from '../../src/daemon/seats.js';
import { emulatorEnvironment, loadMachine } from '../../src/emulator/index.js';
import { cardOf, chooseSeats, seatsOn, type Grant } from '../../src/kubernetes/allocation.js';
import { call, devicePlugin, podResources, registration } from '../../src/kubernetes/grpc.js';
import { MiB } from '../../src/sizes.js';
import { scratchFile } from '../support/replays.js';
import { configFile, eventually, HUVM, JOB, machineFile, user } from '../support/server.js';

/** Like the real one, it empties its folder when it starts, and watches the devices of a plugin that registers. */
async function startKubelet(folder: string, pods: object[]) {
  for (const name of readdirSync(folder)) rmSync(join(folder, name));
  const seen = { resource: '', socket: '', devices: [] as { id: string; health: string }[] };
  const server = new Server();
  let client: Client | undefined;
  server.addService(podResources, { List: (_, reply) => reply(null, { pods }) });
  server.addService(registration, {
    Register({ request }, reply) {
      Object.assign(seen, { resource: request.resource, socket: join(folder, request.endpoint) });
      client = new Client(`unix:${seen.socket}`, credentials.createInsecure());
      const { path, requestSerialize, responseDeserialize } = devicePlugin.ListAndWatch;
      client
        .makeServerStreamRequest(path, requestSerialize, responseDeserialize, {})
        .on('data', (list) => Object.assign(seen, list))
        .on('error', () => {});
      reply(null, {});
    },
  });
  await promisify(server.bindAsync.bind(server))(`unix:${folder}/kubelet.sock`, ServerCredentials.createInsecure());
  const stop = () => (server.forceShutdown(), client?.close());
  onTestFinished(stop);
  await eventually(() => expect(seen.devices).not.toEqual([]));
  return { seen, stop };
}

async function node(config: object, ...flags: string[]) {
  const [socket, plugins, file] = [scratchFile('huvm.sock'), scratchFile('plugins'), machineFile()];
  mkdirSync(plugins);
  const { start, run } = user({ HUVM_SOCKET: socket });
  const quietly = (...args: string[]) => ['sh', '-c', 'exec "$@" 2>/dev/null', 'sh', HUVM, ...args];
  async function startDaemon() {
    const settings = [`--config=${configFile(config)}`, `--pod-resources=${plugins}/kubelet.sock`];
    const daemon = start(quietly('daemon', '--listen=127.0.0.1:0', `--emulate=${file}`, ...settings));
    return { ...daemon, url: /http\S+/.exec(await daemon.line())![0] };
  }
  start(quietly('device-plugin', `--plugins=${plugins}`, `--libraries=${dirname(socket)}/lib`, ...flags));
  const pods: object[] = [];
  const [daemon, kubelet] = await Promise.all([startDaemon(), startKubelet(plugins, pods)]);
  /** Gives a pod a seat. `env` has the paths of the grant's mounts turned back into the node's. */
  async function admit(name: string, id: string) {
    const request = { containers: [{ ids: [id] }] };
    const [grant] = (await call<{ containers: Grant[] }>(kubelet.seen.socket, devicePlugin.Allocate, request))
      .containers;
    pods.push({ name, namespace: 'team', containers: [{ devices: [{ ids: [id] }] }] });
    const outside = (value: string) =>
      grant.mounts.reduce((text, m) => text.replace(m.containerPath, m.hostPath), value);
    const env = Object.fromEntries(Object.entries(grant.variables).map(([key, value]) => [key, outside(value)]));
    return { grant, env: { ...env, HUVM_QUIET: '1' } };
  }
  const status = async () => (await ask(socket, 'status'))!;
  const machine = loadMachine(file);
  return { socket, plugins, machine, start, run, status, startDaemon, daemon, kubelet, admit };
}

test('two pods share a card, borrow where they may, and carry their names across a restart of the daemon', async () => {
  const site = await node({ usersPerGpu: 2, lendGpus: [1] }, '--gpus=0', '--pods-per-gpu=2');
  const [card, donor] = site.machine.gpus.map(({ uuid }) => uuid);
  const { resource, devices } = site.kubelet.seen;
  expect([resource, devices.map(({ id }) => cardOf(id))]).toEqual(['huvm.io/gpu', [card, card]]);
  const pods = [await site.admit('a', devices[0].id), await site.admit('b', devices[1].id)];
  expect(pods[0].grant.variables).toMatchObject({
    CUDA_VISIBLE_DEVICES: card,
    NVIDIA_VISIBLE_DEVICES: `${card},${donor}`,
    PYTORCH_CUDA_ALLOC_CONF: 'backend:cudaMallocAsync',
  });
  // Neither the same uid nor the same name makes them one job.
  const jobs = pods.map(({ env }) => site.start(JOB, { ...env, HUVM_JOB: 'same' }));
  for (const job of jobs) await job.hold(160);
  const shareEqually = () =>
    eventually(async () => {
      const { jobs } = await site.status();
      expect(jobs.map(({ namespace, pod }) => `${namespace}/${pod}`).sort()).toEqual(['team/a', 'team/b']);
      for (const [{ cardBytes, donors }] of jobs.map(({ contexts }) => contexts)) {
        expect([Math.abs(cardBytes / MiB - 104) < 12, donors[0].heldBytes > 0]).toEqual([true, true]);
      }
    });
  await shareEqually();
  site.daemon.child.kill('SIGKILL');
  await site.daemon.end();
  const next = await site.startDaemon();
  await shareEqually();
  expect(await (await fetch(next.url)).text()).toMatch(/^huvm_job_faults_total\{.*namespace="team",pod="b"\} [1-9]/m);

  for (const request of ['suspend', 'resume']) expect(site.run([HUVM, request, 'team/b']).status).toBe(0);
  expect(site.run([HUVM, 'suspend', 'team/a']).status).toBe(0);
  expect(site.run([HUVM, 'status']).stdout).toMatch(/^same +suspended .*\n +pod team\/a: /m);
  for (const request of [['status'], ['resume', 'team/a']]) {
    const fromPod = site.run([HUVM, ...request], { HUVM_SOCKET: seatSocket(site.socket, devices[1].id) });
    expect(fromPod).toMatchObject({ status: 1, stderr: expect.stringMatching(/for the hook alone/) });
  }
  expect(site.run([HUVM, 'resume', 'team/a']).status).toBe(0);
  expect([await jobs[0].end(), await jobs[1].end()]).toEqual([0, 0]);
});

test('the plugin finds a new kubelet, and reports a lost GPU as unhealthy and as no donor', async () => {
  const { kubelet, plugins, machine, socket, run, admit } = await node({}, '--pods-per-gpu=1', '--cdi');
  kubelet.stop();
  const { seen } = await startKubelet(plugins, []);
  const health = () => seen.devices.map(({ health }) => health);
  expect(health()).toEqual(['Healthy', 'Healthy', 'Healthy']);
  const losing = emulatorEnvironment(machine, `${socket}.machine`, { lose: [{ gpu: 1, atMs: 0 }] });
  run(JOB, { ...losing, CUDA_VISIBLE_DEVICES: '2' });
  await eventually(() => expect(health()).toEqual(['Healthy', 'Unhealthy', 'Healthy']));
  const { grant } = await admit('a', seen.devices[0].id);
  expect(grant.cdiDevices).toEqual([0, 2].map((gpu) => ({ name: `nvidia.com/gpu=${machine.gpus[gpu].uuid}` })));
  expect(grant.variables.NVIDIA_VISIBLE_DEVICES).toBe('void');
});

const UNSHARE = ['unshare', '--map-root-user', '--mount'];
test.runIf(spawnSync(UNSHARE[0], [...UNSHARE.slice(1), 'true']).status === 0)(
  "a container's memory limit bounds the host tier of all its processes together",
  async () => {
    const { kubelet, admit, start, status } = await node({ lendGpus: [] }, '--pods-per-gpu=1');
    const { env } = await admit('a', kubelet.seen.devices[0].id);
    // The file by which a container sees its limit, in a mount namespace of the job's own.
    const limited = `mount -t tmpfs tmpfs /sys/fs/cgroup && echo ${128 * MiB} >/sys/fs/cgroup/memory.max && exec "$@" 2>&-`;
    let held = 0;
    for (const count of [1, 2]) {
      const job = start([...UNSHARE, 'sh', '-c', limited, 'sh', ...JOB], { ...env, HUVM_GPU_MEMORY: '32m' });
      held += await job.fill();
      await eventually(async () => {
        const { contexts } = (await status()).jobs[0];
        expect([contexts.length, contexts[0].hostBytes >= 80 * MiB]).toEqual([count, true]);
      });
    }
    // Three quarters of the limit, and the budget of each process.
    expect(held).toBeLessThanOrEqual(96 + 2 * 32);
  },
);

test("a container's seats are on different cards, and on the emptiest", () => {
  const [a, b, c] = ['A', 'B', 'C'].map((card) => seatsOn(card, 3));
  const available = [...a.slice(2), ...b, ...c.slice(1)];
  const cards = (count: number, required: string[] = []) =>
    chooseSeats({ available, required, count }).map(cardOf).join('');
  expect([cards(1), cards(2), cards(4), cards(2, [b[2]])]).toEqual(['B', 'BC', 'BCAB', 'BC']);
});
