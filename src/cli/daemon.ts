import { operatorSocket, socketPath } from '../daemon/client.js';
import { ADDRESS_HELP, loadConfig, parseAddress } from '../daemon/config.js';
import { runDaemon, type ServerOptions } from '../daemon/server.js';
import { messageOf, UserError } from '../errors.js';
import { Nvml } from '../peer/nvml.js';
import { findGpu } from '../peer/topology.js';
import { say } from '../say.js';

export interface DaemonOptions extends Pick<ServerOptions, 'lendGpus' | 'headroom' | 'maxLease' | 'own'> {
  socket?: string;
  listen?: string;
  config?: string;
  emulate?: string;
  check?: boolean;
  podResources?: string;
}

function parseListen(text: string): ServerOptions['listen'] {
  const address = parseAddress(text);
  if (address || text === 'none') return address;
  throw new UserError(`--listen ${JSON.stringify(text)} is not ${ADDRESS_HELP}`);
}

/** A file may be checked on a machine that has no GPU. */
function checkGpus({ lendGpus = [], machine, warnings = [] }: ServerOptions): void {
  if (lendGpus.length === 0) return;
  let gpus;
  try {
    gpus = (machine?.gpus ?? new Nvml().devices).map(({ uuid }, index) => ({ uuid, index }));
  } catch (error) {
    return void warnings.push(`the GPUs that are to lend cannot be checked here: ${messageOf(error)}`);
  }
  for (const id of lendGpus) findGpu(gpus, id);
}

export async function daemon({ config, emulate, check, podResources, ...flags }: DaemonOptions): Promise<void> {
  const machine = emulate === undefined ? undefined : (await import('../emulator/load.js')).loadMachine(emulate);
  const podsBySeat =
    podResources === undefined
      ? undefined
      : (await import('../kubernetes/pods.js')).podsBySeat.bind(null, socketPath(podResources));
  /** Flags go before the config file. */
  function read(): ServerOptions {
    const warnings: string[] = [];
    const saved = config === undefined ? {} : loadConfig(config, (warning) => warnings.push(warning));
    const { socket, listen = '127.0.0.1:9486', ...rest } = { ...saved, ...flags };
    const path = socket === undefined ? operatorSocket() : socketPath(socket);
    return { ...rest, socket: path, listen: parseListen(listen), machine, podsBySeat, warnings };
  }
  const options = read();
  if (!check) return runDaemon(options, read);
  checkGpus(options);
  for (const warning of options.warnings ?? []) say(`warning: ${warning}`);
  console.log('huvm: the settings are valid');
}
