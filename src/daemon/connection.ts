// One client of the daemon's socket: a hook's context, or the command line with a request.
import type { Socket } from 'node:net';
import { messageOf } from '../errors.js';
import { userOf, type Peer } from '../peer/tenant.js';
import { decodeRequest, encodeAnswer } from '../protocol/control.js';
import { decodeHookMessage, encodeRefusal } from '../protocol/messages.js';
import { ProtocolError, readBodies } from '../protocol/wire.js';
import type { Daemon } from './daemon.js';
import { GREETING_MS, type Pass } from './door.js';
import { HookConnection } from './hook.js';
import { answer } from './requests.js';
import { credentialsOf } from './trust.js';

/**
 * Serves a client until it leaves or breaks the protocol. Its next message is read only when the last is dealt with.
 * `seat` is the one at whose socket it has come in, if any.
 */
export async function serve(daemon: Daemon, socket: Socket, seat?: string): Promise<void> {
  let [client, pass, hook]: [Peer?, Pass?, HookConnection?] = [];
  const silence = setTimeout(() => {
    if (!hook?.tenant) socket.destroy(new ProtocolError(`it has not done its part within ${GREETING_MS / 1000} s`));
  }, GREETING_MS);
  // The loop below gets each error too.
  socket.on('error', () => {});
  try {
    client = { ...credentialsOf(socket), seat };
    const { expect } = (pass = daemon.door.enter(userOf(client)));
    // The socket must outlive the loop, to say why the client is cut off.
    for await (const body of readBodies(socket.iterator({ destroyOnReturn: false }), expect)) {
      const asked = hook ? undefined : decodeRequest(body);
      if (asked) {
        // A container's root is not the machine's, and other pods' jobs are none of its business.
        if (seat) throw new ProtocolError("a pod's socket is for the hook alone, which is loaded already");
        const reply = encodeAnswer(answer(daemon, client, asked.request, asked.about));
        await new Promise((resolve) => socket.once('close', resolve).end(reply, () => socket.destroy()));
        if (socket.errored) throw socket.errored;
        break;
      }
      const message = decodeHookMessage(body);
      if (hook) await hook.handle(message);
      else if (message.type === 'hello') hook = new HookConnection(daemon, socket, client, message);
      else throw new ProtocolError('the first message is not hello');
    }
  } catch (error) {
    // An error with a code is the socket's own, and only means that the client has gone.
    if (!(error as NodeJS.ErrnoException).code) {
      daemon.door.noteCutOff({ job: hook?.hello.job, peer: client, reason: messageOf(error) });
      if (socket.writable) socket.write(encodeRefusal(messageOf(error)));
    }
  } finally {
    clearTimeout(silence);
    socket.destroy();
    hook?.close();
    pass?.leave();
  }
}
