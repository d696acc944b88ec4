import { setTimeout } from 'node:timers/promises';
import { ask } from '../../src/daemon/client.js';
import type { Testbed } from '../testbed.js';

const POLL_MS = 20;

/**
 * Has the daemon take its leases back as soon as the job uses them, and grant them again as soon as they are empty.
 * Goes on until `ended`, and returns how often memory really went back.
 */
export async function revokeRepeatedly(testbed: Testbed, ended: Promise<unknown>): Promise<number> {
  const { pid } = await testbed.daemon();
  const over = ended.then(() => true);
  let [revoked, returns] = [false, 0];
  while (!(await Promise.race([over, setTimeout(POLL_MS, false)]))) {
    const status = await ask(testbed.socket, 'status');
    const donors = status?.jobs.flatMap(({ contexts }) => contexts.flatMap((context) => context.donors)) ?? [];
    if (donors.length === 0 || donors.some(({ heldBytes }) => heldBytes > 0) === revoked) continue;
    if (revoked) returns++;
    revoked = !revoked;
    process.kill(pid, 'SIGUSR2');
  }
  return returns;
}
