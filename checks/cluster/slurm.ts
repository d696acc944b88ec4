// `npm run check:slurm`: the shipped prolog and epilog under a real Slurm, on one node with three emulated GPUs.
import { randomBytes } from 'node:crypto';
import { readFileSync, symlinkSync } from 'node:fs';
import { resolve } from 'node:path';
import { isStopped } from '../../src/background.js';
import { ask, SYSTEM_SOCKET } from '../../src/daemon/client.js';
import { emulatorEnvironment, loadMachine } from '../../src/emulator/index.js';
import type { Status } from '../../src/protocol/control.js';
import { installTarball, jobIn, roundsIn } from './install.js';
import { mountEmpty, requirePrograms, run, runCheck, start, until, verify, write } from './shell.js';

const MACHINE = { gpus: [{ count: 3, memory: '256m', contextMemory: '6m' }], nvlink: { switchRate: '375GB' } };

async function startSlurm(): Promise<void> {
  // Slurm resolves no address on a machine that has none but 127.0.0.1.
  run(['ip', 'address', 'add', '127.0.0.2/8', 'dev', 'lo']);
  run(['mkdir', '/run/munge', 'state', 'spool']);
  const key = write('munge.key', randomBytes(128).toString('hex'), 0o600);
  start(['munged', '--foreground', '--force', `--key-file=${key}`, `--seed-file=${resolve('munge.seed')}`]);
  await until('munge answers', () => run(['munge', '--no-input']));

  // Slurm wants a device file for each GPU. These are /dev/null's.
  for (const gpu of [0, 1, 2]) run(['mknod', `/run/gpu${gpu}`, 'c', '1', '3']);
  write('gres.conf', 'Name=gpu File=/run/gpu[0-2]\n');
  const scripts = resolve('prefix/lib/node_modules/huvm/deploy/slurm');
  process.env.SLURM_CONF = write(
    'slurm.conf',
    `ClusterName=check
SlurmctldHost=node(127.0.0.1)
SlurmUser=root
StateSaveLocation=${resolve('state')}
SlurmdSpoolDir=${resolve('spool')}
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MpiDefault=none
GresTypes=gpu
Prolog=${scripts}/prolog
Epilog=${scripts}/epilog
NodeName=node NodeAddr=127.0.0.1 CPUs=8 Gres=gpu:3
PartitionName=all Nodes=node Default=YES
`,
  );
  start(['slurmctld', '-D']);
  start(['slurmd', '-D']);
  await until('the node is idle', () => run(['sinfo', '--noheader', '--format=%t']).trim() === 'idle');
}

async function inside(): Promise<void> {
  // The scripts look for both programs in the usual folders.
  mountEmpty('/usr/local/sbin');
  symlinkSync(resolve('prefix/bin/huvm'), '/usr/local/sbin/huvm');
  symlinkSync(process.execPath, '/usr/local/sbin/node');
  process.env.PATH = `/usr/local/sbin:${process.env.PATH}`;
  delete process.env.HUVM_SOCKET;

  const file = write('machine.json', MACHINE);
  const machine = loadMachine(file);
  const status = async (): Promise<Status> => (await ask(SYSTEM_SOCKET, 'status'))!;
  // The shipped config's headroom is more than these small cards have.
  const config = ['--config=prefix/lib/node_modules/huvm/deploy/config.json', '--headroom=32m'];
  start(['huvm', 'daemon', `--emulate=${file}`, ...config]);
  await until('the daemon answers', status);
  await startSlurm();

  const env = { ...process.env, ...emulatorEnvironment(machine, `${SYSTEM_SOCKET}.machine`) };
  const job = jobIn(resolve('prefix'));
  const submit = (name: string, command: string[]): string =>
    run(['sbatch', '--parsable', '--gpus=1', `--output=${name}.out`, `--wrap=exec ${command.join(' ')}`], {
      env,
    }).trim();
  const stateOf = (id: string): string => run(['squeue', '--noheader', '--states=all', '--format=%T', '-j', id]).trim();
  const rounds = (): number => roundsIn(readFileSync('borrower.out', 'utf8'));
  const lends = async (): Promise<boolean> => (await status()).gpus[2].lentBytes > 0;
  function takeLentGpu(what: string): void {
    const got = run(['srun', '--gpus=1', ...job, 'all'], { env }).trim();
    verify(`${what}: ${got}, beside its context of 6`, got === `250 MiB of ${machine.gpus[2].uuid}`);
  }

  const owner = submit('owner', ['sleep', 'infinity']);
  await until('a job that has yet to use CUDA has GPU 0', async () =>
    (await status()).gpus[0].drains.includes(`slurm-${owner}`),
  );
  const borrower = submit('borrower', ['huvm', 'run', '--gpu-memory=64m', '--', ...job, '160']);
  await until('a job on GPU 1 borrows from GPU 2, with every page right', async () => (await lends()) && rounds() > 0);
  const { gpus, jobs } = await status();
  verify('it has nothing on GPU 0', gpus[0].freeBytes === gpus[0].totalBytes && gpus[0].leasedBytes === 0);
  takeLentGpu('a job without huvm gets all of GPU 2');
  await until('after that job, GPU 2 lends again', lends);

  const [{ pid }] = jobs[0].contexts;
  run(['scontrol', 'suspend', borrower]);
  await until(
    'Slurm suspends the borrower, which holds memory on GPU 2',
    async () => isStopped(pid) && (await lends()),
  );
  takeLentGpu('a job without huvm gets all of GPU 2 again');
  verify('the borrower is still suspended', isStopped(pid) && stateOf(borrower) === 'SUSPENDED');
  const before = rounds();
  run(['scontrol', 'resume', borrower]);
  await until(
    'it resumes, and borrows again, with every page right',
    async () => (await lends()) && rounds() > before + 1,
  );

  process.kill(pid, 'SIGTERM');
  await until('it ends well', () => stateOf(borrower) === 'COMPLETED');
  run(['scancel', owner]);
  await until('no GPU is left drained', async () => (await status()).gpus.every(({ drains }) => drains.length === 0));
}

await runCheck({
  outside() {
    const programs = ['slurmctld', 'slurmd', 'sbatch', 'munged', 'ip'];
    requirePrograms(programs, 'On Debian: apt-get install slurmctld slurmd slurm-client munge iproute2');
    installTarball();
  },
  inside,
});
