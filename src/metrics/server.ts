// /metrics and /healthz. Each scrape is drawn afresh from the daemon's status, so that a job's series end with the job.
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { Registry } from 'prom-client';
import { messageOf, UserError } from '../errors.js';
import type { Status } from '../protocol/control.js';
import { renderMetrics } from './render.js';

/** Returns the URL. `trouble` says why the daemon is not healthy. */
export async function serveMetrics(
  address: { host: string; port: number },
  status: () => Status,
  trouble: () => string | undefined,
): Promise<string> {
  const server = createServer((request, response) => {
    const route = request.url?.split('?')[0];
    if (route === '/healthz') {
      const reason = trouble();
      return void response.writeHead(reason ? 503 : 200).end(`${reason ?? 'ok'}\n`);
    }
    if (route !== '/metrics') return void response.writeHead(404).end('Try /metrics or /healthz.\n');
    renderMetrics(status()).then(
      (text) => response.writeHead(200, { 'content-type': Registry.PROMETHEUS_CONTENT_TYPE }).end(text),
      (error) => response.writeHead(500).end(messageOf(error)),
    );
  });
  try {
    await once(server.listen(address), 'listening');
  } catch (error) {
    throw new UserError(`cannot serve metrics: ${messageOf(error)} (choose another --listen, or --listen none)`);
  }
  const { address: host, family, port } = server.address() as AddressInfo;
  return `http://${family === 'IPv6' ? `[${host}]` : host}:${port}/metrics`;
}
