import { socketPath, SYSTEM_SOCKET } from '../daemon/client.js';
import { ADDRESS_HELP, loadConfig, parseAddress } from '../daemon/config.js';
import { runDaemon, type ServerOptions } from '../daemon/server.js';
import { UserError } from '../errors.js';

export interface DaemonOptions extends Pick<ServerOptions, 'lendGpus' | 'headroom' | 'maxLease' | 'own'> {
  socket?: string;
  listen?: string;
  config?: string;
  emulate?: string;
}

function parseListen(text: string): ServerOptions['listen'] {
  const address = parseAddress(text);
  if (address || text === 'none') return address;
  throw new UserError(`--listen ${JSON.stringify(text)} is not ${ADDRESS_HELP}`);
}

/** Flags go before the config file. */
export async function daemon({ config, emulate, ...flags }: DaemonOptions): Promise<void> {
  const {
    socket,
    listen = '127.0.0.1:9486',
    ...rest
  } = { ...(config === undefined ? {} : loadConfig(config)), ...flags };
  await runDaemon({
    ...rest,
    socket: socketPath(socket ?? (process.env.HUVM_SOCKET || SYSTEM_SOCKET)),
    listen: parseListen(listen),
    machine: emulate === undefined ? undefined : (await import('../emulator/load.js')).loadMachine(emulate),
  });
}
