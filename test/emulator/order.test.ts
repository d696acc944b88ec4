import { expect, test } from 'vitest';
import { boot, twoPeers } from './machine.js';

const ILLEGAL_ADDRESS = 700;

/**
 * A kernel writes, a side stream copies, a kernel reads. By the clock all three are far apart, so only the emulator's
 * own order can show that one of the two waits is missing. Returns, for each round, whether the reader was right.
 */
function pipeline({ cu, use, alloc, stream, record, replayKernel, MiB }, { omit, poll }) {
  use();
  const [kernel, main, side, from, to] = [replayKernel(), stream(), stream(), alloc(MiB), alloc(MiB)];
  return Array.from({ length: 40 }, (_, round) => {
    const before = kernel.mismatches();
    kernel.launch(main, 0, [from, MiB, 0, round + 1]);
    const written = record(main);
    if (omit !== 'write') cu.StreamWaitEvent(side, written, 0);
    cu.MemcpyAsync(to, from, MiB, side);
    const copied = record(side);
    kernel.launch(main, 5);
    if (omit !== 'copy') cu.StreamWaitEvent(main, copied, 0);
    kernel.launch(main, 0, [to, MiB, round + 1, 0]);
    if (poll) cu.EventSynchronize(copied);
    cu.CtxSynchronize();
    return kernel.mismatches() === before;
  });
}

test.each([1, 2, 3])('with both waits every order gives the right bytes (seed %i)', async (seed) => {
  expect(await boot('h200').run(pipeline, { seed, input: {} })).not.toContain(false);
});

test.each([{ omit: 'write' }, { omit: 'copy' }, { omit: 'copy', poll: true }])(
  'a missing wait gives wrong bytes: %j',
  async (input) => {
    expect(await boot('h200').run(pipeline, { input })).toContain(false);
  },
);

test('ignoring waits gives wrong bytes, and the seed decides where', async () => {
  const run = (seed) => boot('h200').run(pipeline, { seed, ignoreWaits: true, input: {} });
  const [first, again, other] = await Promise.all([1, 1, 2].map(run));
  expect(first).toContain(false);
  expect(again).toEqual(first);
  expect(other).not.toEqual(first);
});

test('the legacy stream orders blocking and per-thread streams, but no others', async () => {
  const right = await boot('h200').run(({ cu, get, use, alloc, replayKernel }) => {
    use();
    const [kernel, address, perThread] = [replayKernel(), alloc(8), 2];
    const ordered = (first, second) => {
      const before = kernel.mismatches();
      for (let round = 1; round < 80; round += 2) {
        kernel.launch(first, 1, [address, 8, 0, round]);
        kernel.launch(second, 1, [address, 8, round, round + 1]);
        cu.CtxSynchronize();
      }
      return kernel.mismatches() === before;
    };
    const [blocking, apart] = [get.StreamCreate(0), get.StreamCreate(1)];
    return [ordered(0, blocking), ordered(perThread, 0), ordered(0, apart), ordered(blocking, perThread)];
  });
  expect(right).toEqual([true, true, false, false]);
});

test('unmapping under queued work is a sticky error, even if the clock has passed that work', async () => {
  const program = boot(twoPeers).start(({ raw, cu, get, use, words, mapped, device, replayKernel, MiB }) => {
    use();
    const address = mapped(2 * MiB, device(0));
    replayKernel().launch(0, 0, [address, 8, 0, 1]);
    get.MemHostAlloc(MiB, 0);
    cu.MemUnmap(address, 2 * MiB);
    const results = [raw.CtxSynchronize(), raw.MemAlloc_v2(words(0), 8)];
    use(1);
    return [...results, raw.CtxSynchronize()];
  });
  expect(await program.next()).toEqual([ILLEGAL_ADDRESS, ILLEGAL_ADDRESS, 0]);
  expect(await program.stderr).toMatch(/address 0x\w+: it is not mapped/);
});

test('a host function runs unprompted, after earlier work, and holds up its stream until it returns', async () => {
  const seen = await boot('h200').run(async ({ raw, cu, get, use, exported, peek, stream }) => {
    use();
    const [semaphore, flags, on] = [get.MemHostAlloc(64, 0), get.MemHostAlloc(16, 0), stream()];
    cu.MemsetD32Async(flags, 1, 1, on);
    cu.LaunchHostFunc(on, exported('sem_wait', 'libc.so.6'), semaphore);
    cu.MemsetD32Async(flags + 8, 2, 1, on);
    while (peek(flags) === 0) await new Promise((resolve) => setTimeout(resolve, 1));
    const answers = new Set(Array.from({ length: 2000 }, () => raw.StreamQuery(on)));
    const held = peek(flags + 8);
    cu.LaunchHostFunc(stream(), exported('sem_post', 'libc.so.6'), semaphore);
    cu.StreamSynchronize(on);
    return [[...answers], held, peek(flags + 8)];
  });
  expect(seen).toEqual([[600], 0, 2]);
});
