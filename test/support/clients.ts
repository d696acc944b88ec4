// Other users, and clients that speak to the daemon without a hook.
import { spawnSync } from 'node:child_process';
import { connect, type Socket } from 'node:net';
import { onTestFinished } from 'vitest';
import { PROTOCOL_VERSION, Tag, type Stats } from '../../src/protocol/messages.js';
import { readBodies, Reader, Writer } from '../../src/protocol/wire.js';
import { GiB, MiB } from '../../src/sizes.js';
import { HUVM } from './server.js';

export const [FIRST, SECOND] = [61001, 61002];
export const as = (uid: number, command: string[]) => [
  'setpriv',
  `--reuid=${uid}`,
  `--regid=${uid}`,
  '--clear-groups',
  ...command,
];
export const canBe = (uid: number) => spawnSync('setpriv', as(uid, [HUVM, '--version']).slice(1)).status === 0;

export const hello = ({ job = 'liar', gpu = '', weight = 1, donors = [] as string[], version = PROTOCOL_VERSION }) => {
  const writer = new Writer().number(Tag.hello, version).text(job).text('command').text(gpu).text('');
  return writer
    .number(1000 * weight, 2 * MiB, 0, 1024 * GiB, 0)
    .list(donors, (uuid) => writer.text(uuid).number(0))
    .number(0, 0)
    .finish();
};
/** Stats in which every size and count that is not `given` comes from `value`. */
export const stats = (donors: number, value: () => number, given: Partial<Stats> = {}) => {
  const values = (count: number) => Array.from({ length: count }, value);
  return new Writer()
    .number(Tag.stats, 0, 1, value(), given.hostLimitBytes ?? value(), given.frames ?? value(), ...values(4))
    .number(donors, ...values(donors), 0, ...values(9), donors, ...values(4 * donors), 0, ...values(10))
    .finish();
};

export function client(socket: string, ...messages: Buffer[]) {
  const connection = connect(socket).on('error', () => {});
  onTestFinished(() => void connection.destroy());
  connection.resume().write(Buffer.concat(messages));
  return connection;
}

/** Returns once the daemon has sent a message of this kind. */
export async function received(connection: Socket, tag: Tag): Promise<void> {
  for await (const body of readBodies(connection.iterator({ destroyOnReturn: false }))) {
    if (new Reader(body).number() === tag) return;
  }
  throw new Error('the daemon has hung up');
}
