import { once } from 'node:events';
import { connect } from 'node:net';
import { resolve } from 'node:path';
import { messageOf, UserError } from '../errors.js';
import { decodeAnswer, encodeRequest, type Answers, type Request } from '../protocol/control.js';
import { readBodies } from '../protocol/wire.js';
import { isImpostor, credentialsOf } from './trust.js';

export const SYSTEM_SOCKET = '/run/huvm/huvm.sock';
const MAX_SOCKET_PATH_BYTES = 107;
const ANSWER_MS = 10_000;
/** Nothing listens there, or what did is leaving. */
const ABSENT = ['ENOENT', 'ENOTDIR', 'ECONNREFUSED', 'ECONNRESET', 'EPIPE'];

/** A daemon is there, but is hung, of another version, closed to this user, or not to be trusted. */
export class NoAnswer extends UserError {}

/** The full path, since a job may change its folder. Node would cut a long one short in silence. */
export function socketPath(path: string): string {
  const full = resolve(path);
  if (Buffer.byteLength(full) <= MAX_SOCKET_PATH_BYTES) return full;
  throw new UserError(`${full} is too long a path for a socket (at most ${MAX_SOCKET_PATH_BYTES} bytes)`);
}

/** Where an operator's daemon is, unless its settings say otherwise. */
export const operatorSocket = (): string => socketPath(process.env.HUVM_SOCKET || SYSTEM_SOCKET);

/** Undefined if no daemon is there. */
export async function ask<R extends Request>(
  path: string,
  request: R,
  about?: string,
): Promise<Answers[R] | undefined> {
  const socket = connect(path);
  socket.setTimeout(ANSWER_MS, () => socket.destroy(new Error(`it is silent for ${ANSWER_MS / 1000} s`)));
  try {
    await once(socket, 'connect');
    if (isImpostor(path, credentialsOf(socket)))
      throw new Error('another user listens there, in a folder that anybody can write to');
    socket.write(encodeRequest(request, about));
    for await (const body of readBodies(socket)) return decodeAnswer<R>(body);
    return undefined;
  } catch (error) {
    if (ABSENT.includes((error as NodeJS.ErrnoException).code ?? '')) return undefined;
    throw new NoAnswer(`cannot use the daemon at ${path}: ${messageOf(error)}`);
  } finally {
    socket.destroy();
  }
}
