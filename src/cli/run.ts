import { join } from 'node:path';
import { addon, requireBuilt } from '../addon.js';
import { ask } from '../daemon/client.js';
import { emulatorVariables } from '../daemon/emulation.js';
import { jobEnvironment, type JobOptions } from '../environment.js';
import { UserError } from '../errors.js';
import { emulatorFolder } from '../paths.js';
import { NO_BORROW, POLICY_NAMES, policyOf } from '../peer/policies.js';
import { findGpu, visibleGpus } from '../peer/topology.js';
import { usesPlans } from '../protocol/policy.js';
import { checkCommand, exec } from './exec.js';
import { joinDaemon, type Joined } from './join.js';

export interface RunOptions extends Omit<JobOptions, 'socket' | 'job' | 'policy'> {
  name?: string;
  gpu?: string;
  borrow?: boolean;
  record?: string;
  timeline?: string;
  emulate?: string;
}

/** An operator's daemon lends whatever it may. A user's own lends only what the user could see, or has named. */
function donorsFor({ gpus, own }: Joined, { donorGpus: named, gpu }: RunOptions): string[] {
  // What --gpu hides lends like any hidden GPU, once the user has said which of those may.
  const visible = named && gpu !== undefined ? [] : visibleGpus(gpus, process.env.CUDA_VISIBLE_DEVICES);
  const unasked = own ? [] : gpus;
  const hidden = gpus.length > 0 && named ? named.map((id) => findGpu(gpus, id)) : unasked;
  return gpus.filter((gpu) => gpu.mayLend && [...visible, ...hidden].includes(gpu)).map(({ uuid }) => uuid);
}

/** Puts the job on its daemon's emulated machine, unless it is there already. */
function machineVariables({ emulator = {} }: Joined): Record<string, string> {
  const variables = emulatorVariables(emulator);
  if (!variables || variables.HUVM_EMULATOR_STATE === process.env.HUVM_EMULATOR_STATE) return {};
  requireBuilt(join(emulatorFolder, 'libcuda.so.1'));
  return { ...variables, LD_LIBRARY_PATH: [emulatorFolder, process.env.LD_LIBRARY_PATH].filter(Boolean).join(':') };
}

/** Without a daemon that answers, the choice is left to CUDA. */
async function cardFor({ gpus, socket }: Joined, id: string): Promise<string | undefined> {
  if (id.trim().toLowerCase() !== 'auto') return gpus.length > 0 ? findGpu(gpus, id).uuid : id;
  if (gpus.length === 0) return undefined;
  const visible = visibleGpus(gpus, process.env.CUDA_VISIBLE_DEVICES).map(({ uuid }) => uuid);
  const { uuid } = (await ask(socket, 'place', visible.join())) ?? {};
  if (uuid) return uuid;
  throw new UserError('--gpu auto found no GPU that answers among those in CUDA_VISIBLE_DEVICES');
}

export async function run(command: string[], options: RunOptions): Promise<void> {
  const { gpu, record, timeline, emulate, borrow = true } = options;
  if (command.length === 0) throw new UserError('no command to run (try: huvm run -- python train.py)');
  const policy = policyOf(process.env.HUVM_POLICY);
  if (!policy) throw new UserError(`HUVM_POLICY must be one of ${POLICY_NAMES.join(', ')}`);
  if (!borrow && (options.donorGpus?.length || options.loopbackPeer)) {
    throw new UserError('--no-borrow leaves no use for --donor-gpus or --loopback-peer');
  }
  checkCommand(command[0]);
  addon();
  const machine = emulate === undefined ? undefined : (await import('../emulator/load.js')).loadMachine(emulate);

  const daemon = await joinDaemon(machine);
  const variables = {
    ...machineVariables(daemon),
    ...jobEnvironment({
      ...options,
      job: options.name || undefined,
      socket: daemon.socket,
      policy: borrow ? undefined : usesPlans(policy) ? NO_BORROW : 'demand',
      donorGpus: borrow ? donorsFor(daemon, options) : [],
    }),
  };
  // A list that an outer `huvm run` has left would take the place of an empty one.
  if (options.donorGpus) delete process.env.HUVM_DONOR_GPUS;
  const card = gpu === undefined ? undefined : await cardFor(daemon, gpu);
  if (card !== undefined) variables.CUDA_VISIBLE_DEVICES = card;
  if (record !== undefined || timeline !== undefined) {
    const { startRecorder } = await import('../trace/recorder-process.js');
    Object.assign(variables, await startRecorder({ record, timeline, jobPid: process.pid }));
  }
  Object.assign(process.env, variables);
  exec(command);
}
