// `npm run check:kubernetes`: the chart and the image under a real kubelet, on one node with two emulated GPUs.
import { once } from 'node:events';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { ask, SYSTEM_SOCKET } from '../../src/daemon/client.js';
import { emulatorEnvironment, loadMachine } from '../../src/emulator/index.js';
import type { Status } from '../../src/protocol/control.js';
import { MiB } from '../../src/sizes.js';
import { buildImages, HUVM_IMAGE } from './images.js';
import { installTarball, jobIn, roundsIn } from './install.js';
import { kubectl, startKubelet, startNode } from './node.js';
import { requirePrograms, run, runCheck, until, verify, write } from './shell.js';

const MACHINE = { gpus: [{ count: 2, memory: '256m', contextMemory: '6m' }], nvlink: { switchRate: '375GB' } };
const TOOLS = join(process.env.XDG_CACHE_HOME ?? join(homedir(), '.cache'), 'huvm-tools-kubernetes');
const TEAM = '--namespace=team';

const status = async (): Promise<Status> => (await ask(SYSTEM_SOCKET, 'status'))!;
const field = (path: string, ...object: string[]): string => kubectl('get', ...object, `--output=jsonpath={${path}}`);
const seats = (): string => field('.status.allocatable.huvm\\.io/gpu', 'node/node');
const rounds = (pod: string): number => roundsIn(kubectl('logs', TEAM, pod));

/** All that is huvm's in this pod is its limit. */
function createPod(name: string): void {
  const command = [...jobIn('/usr/local'), '160'];
  const resources = { limits: { 'huvm.io/gpu': 1 } };
  const containers = [{ name: 'job', image: HUVM_IMAGE, command, resources }];
  const pod = { apiVersion: 'v1', kind: 'Pod', metadata: { name }, spec: { restartPolicy: 'Never', containers } };
  kubectl('create', TEAM, '--filename', write(`${name}.json`, pod));
}

/** Both have less of the card than they have allocated, and some of the rest on the donor. */
async function bothPage(when: string, ...pods: string[]): Promise<void> {
  const card = loadMachine('machine.json').gpus[0].uuid;
  await until(`${when}, pods ${pods.join(' and ')} share GPU 0 and borrow from GPU 1`, async () => {
    const { jobs } = await status();
    return pods.every((name) => {
      const context = jobs.find(({ namespace, pod }) => namespace === 'team' && pod === name)?.contexts[0];
      return context?.gpu === card && context.cardBytes < 120 * MiB && context.donors[0].heldBytes > 0;
    });
  });
  const before = pods.map(rounds);
  await until('they go on with every page right', () => pods.every((pod, at) => rounds(pod) > before[at] + 1));
}

async function inside(): Promise<void> {
  const kubelet = await startNode();
  const machine = loadMachine(write('machine.json', MACHINE));
  const values = write('values.json', { image: HUVM_IMAGE, emulate: MACHINE, podsPerGpu: 2, gpus: [0], donors: [1] });
  const chart = resolve('prefix/lib/node_modules/huvm/deploy/helm');
  run(['helm', 'install', 'huvm', chart, '--namespace=huvm', '--create-namespace', '--values', values, '--wait']);
  await until('the chart is installed, and the node offers two seats', () => seats() === '2');

  kubectl('create', 'namespace', 'team');
  kubectl('label', 'namespace', 'team', 'pod-security.kubernetes.io/enforce=baseline');
  for (const pod of ['a', 'b']) createPod(pod);
  await bothPage("under Pod Security's baseline", 'a', 'b');
  const address = field('.items[0].status.podIP', 'pods', '--namespace=huvm');
  const metrics = await (await fetch(`http://${address}:9486/metrics`)).text();
  verify(
    "the metrics name the jobs' pods",
    /^huvm_job_faults_total\{.*namespace="team",pod="b"\} [1-9]/m.test(metrics),
  );

  process.kill((await status()).pid, 'SIGKILL');
  const restarts = (): string =>
    field('.items[0].status.containerStatuses[*].restartCount', 'pods', '--namespace=huvm');
  await until('the daemon is killed and starts again, while the plugin goes on', () => restarts() === '1 0');
  await bothPage('after that', 'a', 'b');
  const { pid } = await status();
  kubectl('rollout', 'restart', 'daemonset/huvm', '--namespace=huvm');
  await until("huvm's own pod is replaced", async () => (await status()).pid !== pid);
  await bothPage('after that', 'a', 'b');

  kubectl('delete', TEAM, 'pod/a', '--grace-period=1');
  await until('pod a is deleted, and b gets the whole card', async () => {
    const { jobs } = await status();
    return jobs.length === 1 && jobs[0].pod === 'b' && jobs[0].contexts[0].cardBytes >= 160 * MiB;
  });

  const registrations = (): number =>
    kubectl('logs', 'daemonset/huvm', '--namespace=huvm', '--container=device-plugin').split('registered with').length;
  const before = registrations();
  kubelet.kill('SIGKILL');
  await once(kubelet, 'exit');
  startKubelet();
  await until(
    'the kubelet restarts, and the plugin registers again',
    () => registrations() > before && seats() === '2',
  );
  createPod('c');
  await bothPage('after that', 'b', 'c');

  for (const { contexts } of (await status()).jobs) process.kill(contexts[0].pid, 'SIGTERM');
  await until('both end well', () => field('.items[*].status.phase', 'pods', TEAM) === 'Succeeded Succeeded');
  const losing = emulatorEnvironment(machine, `${SYSTEM_SOCKET}.machine`, { lose: [{ gpu: 0, atMs: 0 }] });
  run([...jobIn(resolve('prefix')), 'all'], { env: { ...process.env, ...losing, CUDA_VISIBLE_DEVICES: '1' } });
  await until('GPU 0 is lost, and the node offers no seat', () => seats() === '0');
}

process.env.PATH += `:${TOOLS}/bin`;
await runCheck({
  outside() {
    const fromDebian = 'containerd runc containernetworking-plugins iproute2 podman';
    requirePrograms(['containerd', 'ctr', 'runc', 'ip', 'podman'], `On Debian: apt-get install ${fromDebian}`);
    const fromConda = 'kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 kubernetes-helm etcd';
    const programs = ['kube-apiserver', 'kubelet', 'kubectl', 'helm', 'etcd'];
    requirePrograms(programs, `Try: micromamba create -p ${TOOLS} -c conda-forge ${fromConda}`);
    installTarball();
    buildImages();
  },
  inside,
});
