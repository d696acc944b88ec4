// Keeps a device plugin known to the kubelet, which removes all plugins' sockets when it starts.
import { existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { Server, ServerCredentials, type UntypedServiceImplementation } from '@grpc/grpc-js';
import type { Logger } from 'pino';
import { messageOf } from '../errors.js';
import { call, devicePlugin, registration } from './grpc.js';

const ENDPOINT = 'huvm.sock';
const POLL_MS = 500;
/** A kubelet that is not watching the devices this long after a registration has forgotten it. */
const PATIENCE_MS = 10_000;

export const OPTIONS = { hasPreferences: true };

export interface Service {
  /** The kubelet's folder for device plugins. */
  folder: string;
  resource: string;
  calls: UntypedServiceImplementation;
  isWatched: () => boolean;
}

export async function stayRegistered({ folder, resource, calls, isWatched }: Service, log: Logger): Promise<never> {
  const socket = join(folder, ENDPOINT);
  let [server, complaint, registeredAt]: [Server?, string?, number?] = [];
  for (; ; await sleep(POLL_MS)) {
    const isKnown = registeredAt !== undefined && (isWatched() || performance.now() - registeredAt < PATIENCE_MS);
    if (isKnown && existsSync(socket)) continue;
    try {
      server?.forceShutdown();
      rmSync(socket, { force: true });
      [server, registeredAt] = [new Server(), undefined];
      server.addService(devicePlugin, calls);
      await promisify(server.bindAsync.bind(server))(`unix:${socket}`, ServerCredentials.createInsecure());
      const introduction = { version: 'v1beta1', endpoint: ENDPOINT, resource, options: OPTIONS };
      await call(join(folder, 'kubelet.sock'), registration.Register, introduction);
      [complaint, registeredAt] = [undefined, performance.now()];
      log.info({ resource }, 'registered with the kubelet');
    } catch (error) {
      if (messageOf(error) !== complaint) log.warn({ reason: messageOf(error) }, 'cannot register yet');
      complaint = messageOf(error);
    }
  }
}
