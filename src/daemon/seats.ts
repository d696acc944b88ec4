// A seat is one container's right to a share of a card. Each has a folder, which the device plugin makes and mounts into
// that container alone, with a socket of its own. So the daemon knows a container by the socket that it connects to,
// whatever its uid, and whatever it says.
import { existsSync, readdirSync } from 'node:fs';
import { createServer, type Server } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../errors.js';
import type { Pod } from '../protocol/control.js';
import { socketPath } from './client.js';
import { serve } from './connection.js';
import type { Daemon } from './daemon.js';
import { listen } from './listen.js';

const POLL_MS = 250;

const folderOf = (socket: string): string => `${socket}.seats`;
export const seatSocket = (socket: string, seat: string): string => socketPath(join(folderOf(socket), seat, 'socket'));

/** Repeats a task for ever, and logs a failure unless it is the same as the last time. */
async function keep(daemon: Daemon, complaint: string, task: () => Promise<void>): Promise<never> {
  for (let last: string | undefined; ; await sleep(POLL_MS)) {
    const reason = await task().then(() => undefined, messageOf);
    if (reason !== undefined && reason !== last) daemon.log.warn({ reason }, complaint);
    last = reason;
  }
}

/** Jobs are served at once, and get their pods' names whenever `podsBySeat` answers. */
export function serveSeats(daemon: Daemon, podsBySeat: () => Promise<Map<string, Pod>>): void {
  const servers = new Map<string, Server>();
  void keep(daemon, 'cannot serve a seat', async () => {
    for (const id of existsSync(folderOf(daemon.socket)) ? readdirSync(folderOf(daemon.socket)) : []) {
      const path = seatSocket(daemon.socket, id);
      if (servers.get(id)?.listening && existsSync(path)) continue;
      servers.get(id)?.close();
      const server = createServer((client) => void serve(daemon, client, id));
      servers.set(id, server);
      await listen(server, path);
      server.on('error', (error) => daemon.log.error({ reason: error.message }, 'cannot accept a client'));
    }
  });
  void keep(daemon, "cannot learn pods' names from the kubelet", async () => {
    const nameless = [...daemon.lender.tenants].filter(({ peer, pod }) => peer.seat && !pod);
    if (nameless.length === 0) return;
    const pods = await podsBySeat();
    for (const tenant of nameless) tenant.pod = pods.get(tenant.peer.seat!);
  });
}
