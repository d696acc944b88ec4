// A cluster of one node, inside the check's namespaces. It leaves the machine's cgroups and kernel settings alone.
import type { ChildProcess } from 'node:child_process';
import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { PAUSE_IMAGE } from './images.js';
import { mountEmpty, run, start, until, write } from './shell.js';

/** The kubelet takes no loopback address. This one is for documentation, and is reachable only in the namespace. */
const NODE_IP = '192.0.2.1';
const CONTAINERD = '/run/containerd/containerd.sock';

export const kubectl = (...args: string[]): string => run(['kubectl', ...args]);

function shieldMachine(): void {
  run(['ip', 'address', 'add', `${NODE_IP}/32`, 'dev', 'lo']);
  mountEmpty('/var/lib');
  // The pods' logs stay with the others, in case the check fails.
  run(['mkdir', 'logs']);
  run(['mount', '--bind', 'logs', '/var/log']);
  const cgroups = readFileSync('/proc/mounts', 'utf8').match(/(?<= )\/sys\/fs\/cgroup\S*/g) ?? [];
  for (const folder of cgroups) run(['mount', '-o', 'remount,bind,ro', folder]);
  for (const folder of ['/proc/sys/vm', '/proc/sys/kernel']) run(['mount', '--bind', '-o', 'ro', folder, folder]);
  // The kubelet insists on these values.
  const settings = { 'vm/overcommit_memory': 1, 'kernel/panic': 10, 'kernel/panic_on_oops': 1 };
  for (const [name, value] of Object.entries(settings)) {
    run(['mount', '--bind', write(`sysctl/${name}`, `${value}\n`), `/proc/sys/${name}`]);
  }
}

async function startControlPlane(): Promise<void> {
  const token = randomUUID();
  const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
  const key = write('accounts.key', privateKey.export({ type: 'pkcs1', format: 'pem' }).toString());
  const config = (process.env.KUBECONFIG = write(
    'kubeconfig',
    {
      clusters: [
        {
          name: 'check',
          cluster: {
            server: `https://${NODE_IP}:6443`,
            'certificate-authority': resolve('certificates/apiserver.crt'),
          },
        },
      ],
      users: [{ name: 'admin', user: { token } }],
      contexts: [{ name: 'check', context: { cluster: 'check', user: 'admin' } }],
      'current-context': 'check',
    },
    0o600,
  ));
  start(['etcd', '--data-dir=/var/lib/etcd']);
  start([
    'kube-apiserver',
    '--etcd-servers=http://127.0.0.1:2379',
    `--advertise-address=${NODE_IP}`,
    '--cert-dir=certificates',
    `--token-auth-file=${write('tokens.csv', `${token},admin,admin,system:masters\n`)}`,
    `--service-account-key-file=${key}`,
    `--service-account-signing-key-file=${key}`,
    '--service-account-issuer=https://kubernetes.default.svc',
    '--service-cluster-ip-range=10.96.0.0/24',
    '--kubelet-preferred-address-types=InternalIP',
    '--endpoint-reconciler-type=none',
    '--disable-admission-plugins=ServiceAccount',
  ]);
  await until('the API server is ready', () => kubectl('get', '--raw=/readyz'));
  const flags = [`--kubeconfig=${config}`, '--leader-elect=false', '--secure-port=0'];
  start(['kube-scheduler', ...flags]);
  start(['kube-controller-manager', ...flags, '--controllers=daemonset,nodelifecycle,garbagecollector']);
}

async function startRuntime(): Promise<void> {
  const ipam = { type: 'host-local', subnet: '10.88.0.0/24' };
  write('cni/pods.conflist', { cniVersion: '0.4.0', name: 'pods', plugins: [{ type: 'ptp', ipam }] });
  const config = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "${PAUSE_IMAGE}"
  disable_cgroup = true
  disable_apparmor = true
  disable_hugetlb_controller = true
  restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "${['/usr/lib/cni', '/opt/cni/bin'].find((folder) => existsSync(`${folder}/ptp`))}"
  conf_dir = "${resolve('cni')}"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = { BinaryName = "${write('runc', '#!/bin/sh\nexec runc --rootless=true "$@"\n', 0o755)}" }
[plugins."io.containerd.internal.v1.opt"]
  path = "/var/lib/containerd/opt"
`;
  start(['containerd', `--config=${write('containerd.toml', config)}`]);
  await until('containerd has the images', () => run(['ctr', '--namespace=k8s.io', 'images', 'import', 'images.tar']));
}

export function startKubelet(): ChildProcess {
  const config = write('kubelet.json', {
    apiVersion: 'kubelet.config.k8s.io/v1beta1',
    kind: 'KubeletConfiguration',
    containerRuntimeEndpoint: `unix://${CONTAINERD}`,
    authentication: { anonymous: { enabled: true }, webhook: { enabled: false } },
    authorization: { mode: 'AlwaysAllow' },
    featureGates: { KubeletInUserNamespace: true },
    cgroupsPerQOS: false,
    enforceNodeAllocatable: [],
    evictionHard: { 'memory.available': '1Mi' },
    failSwapOn: false,
    makeIPTablesUtilChains: false,
    oomScoreAdj: 0,
    resolvConf: '',
  });
  return start(['kubelet', `--config=${config}`, `--kubeconfig=${process.env.KUBECONFIG}`, `--node-ip=${NODE_IP}`]);
}

/** Returns the kubelet. */
export async function startNode(): Promise<ChildProcess> {
  // Where kubectl and helm keep their caches.
  process.env.HOME = process.cwd();
  shieldMachine();
  await Promise.all([startControlPlane(), startRuntime()]);
  const kubelet = startKubelet();
  await until('the node is ready', () => kubectl('wait', 'node/node', '--for=condition=Ready', '--timeout=1s'));
  return kubelet;
}
