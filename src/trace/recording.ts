// Listens where HUVM_RECORDER points, and keeps what each hook says until it hangs up.
import { once } from 'node:events';
import { createServer, type Socket } from 'node:net';
import { decodeHookMessage, type Hello } from '../protocol/messages.js';
import { decodeRecords, type HookRecord } from '../protocol/records.js';
import { ProtocolError, readBodies } from '../protocol/wire.js';
import { MiB } from '../sizes.js';

/** About 200 steps of a large model. */
export const MAX_RECORDING_BYTES = 32 * MiB;

/** All that one CUDA context of a job did. */
export interface Recording {
  hello: Hello;
  records: HookRecord[];
  /** Whether later records were dropped, because of the limit. */
  truncated: boolean;
}

/** Records stay encoded while the job runs, so that the recorder takes next to no processor time from it. */
async function receive(socket: Socket): Promise<Recording | undefined> {
  const batches: Uint8Array[] = [];
  let hello: Hello | undefined;
  let bytes = 0;
  try {
    for await (const body of readBodies(socket.iterator({ destroyOnReturn: false }))) {
      const message = decodeHookMessage(body);
      if (message.type === 'hello') hello = message;
      if (message.type !== 'records') continue;
      bytes += message.bytes.length;
      if (bytes <= MAX_RECORDING_BYTES) batches.push(message.bytes);
    }
  } catch (error) {
    // Any other error is the job's death, and what came before it is still good.
    if (error instanceof ProtocolError) throw error;
  }
  const records = batches.flatMap((batch) => [...decodeRecords(batch)]);
  return hello && { hello, records, truncated: bytes > MAX_RECORDING_BYTES };
}

/**
 * Calls `onRecording` as each hook finishes, with its place in the order of arrival. The hook's process waits at its
 * exit until that returns. The result stops listening, waits for the hooks that are connected, and throws if any failed.
 */
export async function listenForHooks(
  path: string,
  onRecording: (recording: Recording, index: number) => void,
): Promise<() => Promise<void>> {
  const served: Promise<void>[] = [];
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    const index = served.length;
    socket.on('error', () => socket.destroy());
    const done = receive(socket).then((recording) => {
      if (recording) onRecording(recording, index);
    });
    served.push(done);
    const hangUp = (): void => void socket.destroy();
    done.then(hangUp, hangUp);
  });
  await once(server.listen(path), 'listening');
  return async () => {
    await once(server.close(), 'close');
    await Promise.all(served);
  };
}
