import { socketPath, SYSTEM_SOCKET } from '../daemon/client.js';
import { runDaemon, type ServerOptions } from '../daemon/server.js';
import { UserError } from '../errors.js';

export interface DaemonOptions extends Pick<ServerOptions, 'lendGpus' | 'headroom' | 'maxLease' | 'own'> {
  socket?: string;
  listen: string;
  emulate?: string;
}

function parseAddress(text: string): ServerOptions['listen'] {
  if (text === 'none') return undefined;
  const [, bracketed, plain, port] = /^(?:\[(.+)\]|([^:]+)):(\d+)$/.exec(text) ?? [];
  if (Number(port) <= 65_535) return { host: bracketed ?? plain, port: Number(port) };
  throw new UserError(`--listen ${JSON.stringify(text)} is not HOST:PORT (try 127.0.0.1:9486, or none)`);
}

export async function daemon({ socket, listen, emulate, ...rest }: DaemonOptions): Promise<void> {
  await runDaemon({
    ...rest,
    socket: socketPath(socket ?? (process.env.HUVM_SOCKET || SYSTEM_SOCKET)),
    listen: parseAddress(listen),
    machine: emulate === undefined ? undefined : (await import('../emulator/load.js')).loadMachine(emulate),
  });
}
