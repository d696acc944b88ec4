// The bytes on the socket. A message is its length (4 bytes, little-endian) and a body made of unsigned LEB128
// numbers; a text or a list is its length and then its items. native/uvm_hooks/protocol/wire.h is the other end.

export const MAX_MESSAGE_BYTES = 16 * 1024 * 1024;
const HEADER_BYTES = 4;

export class ProtocolError extends Error {}

export class Writer {
  private buffer = Buffer.allocUnsafe(256);
  private length = HEADER_BYTES;

  number(...values: number[]): this {
    for (let value of values) {
      if (!Number.isSafeInteger(value) || value < 0) throw new ProtocolError(`cannot encode ${value}`);
      this.reserve(8);
      for (; value >= 128; value = Math.floor(value / 128)) this.buffer[this.length++] = (value % 128) + 128;
      this.buffer[this.length++] = value;
    }
    return this;
  }

  text(value: string): this {
    const bytes = Buffer.byteLength(value);
    this.number(bytes).reserve(bytes);
    this.length += this.buffer.write(value, this.length);
    return this;
  }

  list<T>(items: readonly T[], write: (item: T) => unknown): this {
    this.number(items.length);
    for (const item of items) write(item);
    return this;
  }

  /** The whole message, ready for the socket. */
  finish(): Buffer {
    this.buffer.writeUInt32LE(this.length - HEADER_BYTES);
    return this.buffer.subarray(0, this.length);
  }

  private reserve(bytes: number): void {
    if (this.length + bytes > this.buffer.length) this.buffer = Buffer.concat([this.buffer], 2 * (this.length + bytes));
  }
}

export class Reader {
  private at = 0;

  constructor(private readonly body: Uint8Array) {}

  get done(): boolean {
    return this.at === this.body.length;
  }

  number(): number {
    for (let value = 0, scale = 1; !this.done; scale *= 128) {
      const byte = this.body[this.at++];
      value += (byte % 128) * scale;
      if (!Number.isSafeInteger(value)) throw new ProtocolError('a number is too large');
      if (byte < 128) return value;
    }
    throw new ProtocolError('a message ends too early');
  }

  text(): string {
    const bytes = this.count();
    return new TextDecoder().decode(this.body.subarray(this.at, (this.at += bytes)));
  }

  list<T>(read: () => T): T[] {
    const items: T[] = [];
    for (let left = this.count(); left > 0; left--) items.push(read());
    return items;
  }

  rest(): Uint8Array {
    return this.body.subarray(this.at, (this.at = this.body.length));
  }

  /** Every item takes at least a byte, so a larger count is a lie. */
  private count(): number {
    const count = this.number();
    if (count > this.body.length - this.at) throw new ProtocolError('a message ends too early');
    return count;
  }
}

/** Cuts a socket's bytes into the bodies of its messages. `announce` learns each length first, and may throw. */
export async function* readBodies(
  source: AsyncIterable<Buffer>,
  announce?: (bytes: number) => void,
): AsyncGenerator<Buffer> {
  let chunks: Buffer[] = [];
  let held = 0;
  /** The length of the message that is on its way, once its header has come. */
  let length: number | undefined;
  function take(bytes: number): Buffer {
    const all = chunks.length === 1 ? chunks[0] : Buffer.concat(chunks);
    [chunks, held] = [all.length > bytes ? [all.subarray(bytes)] : [], held - bytes];
    return all.subarray(0, bytes);
  }
  for await (const chunk of source) {
    chunks.push(chunk);
    for (held += chunk.length; held >= (length ?? HEADER_BYTES);) {
      if (length === undefined) {
        length = take(HEADER_BYTES).readUInt32LE();
        if (length > MAX_MESSAGE_BYTES)
          throw new ProtocolError(`a message of ${length} bytes is over the limit of 16 MiB`);
        announce?.(length);
      } else {
        yield take(length);
        length = undefined;
      }
    }
  }
}
