// Work that waits for a launch which the job has yet to make, on a budget of 32 MiB. A deadlock is a timeout here.
import { expect, test } from 'vitest';
import { boot } from '../emulator/machine.js';
import { hooked, MACHINE } from './support.js';

/** One stream waits with `held` blocks behind it, while another pages through all the rest and then lets it go. */
function waitForLaterLaunch(gpu, { way, held }) {
  const { use, cu, get, alloc, stream, exported, replayKernel, MiB } = gpu;
  use();
  const [kernel, receive] = [replayKernel(), replayKernel('ncclDevKernel_SendRecv_huvm_replay')];
  const [waiter, other, flag, bytes] = [stream(), stream(), alloc(8), 4 * MiB];
  const blocks = Array.from({ length: 16 }, (_, at) => ({ address: alloc(bytes), at, uses: 0 }));
  const stamp = (block) => block.uses && 100 * block.uses + block.at;
  const entry = (block) => [block.address, bytes, stamp(block), (block.uses++, stamp(block))];
  cu.MemsetD32Async(flag, 0, 1, other);
  for (const block of blocks) kernel.launch(other, 0, entry(block));
  cu.CtxSynchronize();

  const [semaphore, first, ...behind] = [get.MemHostAlloc(32, 0), ...blocks.slice(0, held)];
  const scratch = [8, bytes].map((size) => get.MemAllocAsync(size, waiter));
  if (way === 'value') cu.StreamWaitValue32_v2(waiter, flag, 1, 0);
  else if (way === 'stream that waits') {
    const third = stream();
    cu.StreamWaitValue32_v2(third, flag, 1, 0);
    cu.StreamWaitEvent(waiter, gpu.record(third), 0);
  } else if (way === 'legacy stream behind one that waits') {
    cu.StreamWaitValue32_v2(get.StreamCreate(0), flag, 1, 0);
    cu.StreamWaitEvent(waiter, gpu.record(0), 0);
  } else {
    // The emulator's kernels cannot wait, so this does it for the receive, whose block has arrived by then.
    kernel.launch(waiter, 0, entry(first));
    cu.StreamSynchronize(waiter);
    cu.Memcpy(semaphore, Buffer.alloc(32), 32);
    cu.LaunchHostFunc(waiter, exported('sem_wait', 'libc.so.6'), semaphore);
    receive.launch(waiter, 0, entry(first));
  }
  for (const block of behind) kernel.launch(waiter, 0, entry(block));
  for (const address of scratch) cu.MemFreeAsync(address, waiter);

  for (const size of [8, bytes]) kernel.launch(other, 0, [get.MemAllocAsync(size, other), size, 0, 1]);
  for (const block of [...blocks.slice(held), ...blocks.slice(held)]) kernel.launch(other, 0, entry(block));
  if (way !== 'receive') cu.StreamWriteValue32_v2(other, flag, 1, 0);
  else cu.LaunchHostFunc(other, exported('sem_post', 'libc.so.6'), semaphore);
  cu.CtxSynchronize();
  for (const block of blocks) kernel.launch(other, 0, entry(block));
  cu.CtxSynchronize();
  return kernel.mismatches() + receive.mismatches();
}

test.each([
  ['value', 3],
  ['value', 10],
  ['stream that waits', 3],
  ['legacy stream behind one that waits', 3],
  ['receive', 1],
])('a stream that waits for a %s, with %i blocks behind it, holds up no other', async (way, held) => {
  expect(await boot(MACHINE).run(waitForLaterLaunch, { env: hooked(), input: { way, held } })).toBe(0);
});

/** Launches a graph of `width` blocks behind a wait, and again on a second stream, while a third pages. */
function launchGraphTwice(gpu, width) {
  const { use, cu, alloc, stream, capture, instantiate, replayKernel, MiB } = gpu;
  use();
  const [kernel, flag, bytes] = [replayKernel(), alloc(8), 4 * MiB];
  const [waiter, second, other] = [stream(), stream(), stream()];
  const [before, behind, ...blocks] = Array.from({ length: 2 + width + 10 }, () => alloc(bytes));
  const pass = (on, some, from = 1) => some.forEach((block) => kernel.launch(on, 0, [block, bytes, from, 1]));
  cu.MemsetD32Async(flag, 0, 1, other);
  pass(other, [before, behind, ...blocks], 0);
  const exec = instantiate(capture(waiter, () => pass(waiter, blocks.slice(0, width))));
  cu.CtxSynchronize();

  pass(second, [before]);
  cu.StreamWaitValue32_v2(waiter, flag, 1, 0);
  for (const on of [waiter, second]) cu.GraphLaunch(exec, on);
  pass(second, [behind]);
  pass(other, [...blocks.slice(width), ...blocks.slice(width)]);
  cu.GraphExecDestroy(exec);
  cu.StreamWriteValue32_v2(other, flag, 1, 0);
  cu.CtxSynchronize();
  return kernel.mismatches();
}

test.each([1, 3, 12])('a launch of a graph of %i blocks is held up if the one before it is', async (input) => {
  expect(await boot(MACHINE).run(launchGraphTwice, { env: hooked(), input })).toBe(0);
});

/** A blocking stream has used some blocks when the legacy stream begins to wait, and then a third stream pages. */
function waitOnLegacyStream(gpu, way) {
  const { use, cu, get, alloc, stream, replayKernel, MiB } = gpu;
  use();
  const [kernel, flag, bytes] = [replayKernel(), alloc(8), 4 * MiB];
  const [blocking, other] = [get.StreamCreate(0), stream()];
  const blocks = Array.from({ length: 12 }, () => alloc(bytes));
  const pass = (on, some, from = 1) => some.forEach((block) => kernel.launch(on, 0, [block, bytes, from, 1]));
  cu.MemsetD32Async(flag, 0, 1, other);
  pass(other, blocks, 0);
  cu.CtxSynchronize();

  pass(blocking, blocks.slice(-2));
  if (way === 'a value') {
    cu.StreamWaitValue32_v2(0, flag, 1, 0);
  } else if (way === 'an event') {
    const waiter = stream();
    cu.StreamWaitValue32_v2(waiter, flag, 1, 0);
    cu.StreamWaitEvent(0, gpu.record(waiter), 0);
  } else {
    cu.StreamWaitValue32_v2(get.StreamCreate(0), flag, 1, 0);
    if (way === 'another blocking stream') pass(0, blocks.slice(-3, -2));
    else gpu.record(0);
  }
  pass(other, [...blocks.slice(0, -3), ...blocks.slice(0, -3)]);
  cu.StreamWriteValue32_v2(other, flag, 1, 0);
  cu.CtxSynchronize();
  return kernel.mismatches();
}

test.each(['a value', 'an event', 'another blocking stream', 'one, with only an event of its own'])(
  "a blocking stream's earlier blocks can leave while the legacy stream waits for %s",
  async (input) => expect(await boot(MACHINE).run(waitOnLegacyStream, { env: hooked(), input })).toBe(0),
);

/** The legacy stream gets a call that is no launch while a blocking stream waits, and then a third stream pages. */
function callOnLegacyStream(gpu, way) {
  const { use, cu, get, alloc, stream, replayKernel, MiB } = gpu;
  use();
  const [kernel, flag, bytes] = [replayKernel(), alloc(8), 4 * MiB];
  const [waiter, second, other] = [get.StreamCreate(0), get.StreamCreate(0), stream()];
  const [last, ...blocks] = Array.from({ length: 12 }, () => alloc(bytes));
  const pass = (on, some, from = 1) => some.forEach((block) => kernel.launch(on, 0, [block, bytes, from, 1]));
  cu.MemsetD32Async(flag, 0, 1, other);
  pass(other, [...blocks, last], 0);
  const spare = get.MemAllocAsync(bytes, 0);
  pass(0, [spare], 0);
  const done = gpu.record(other);
  cu.CtxSynchronize();

  cu.StreamWaitValue32_v2(waiter, flag, 1, 0);
  if (way === 'a free') {
    cu.MemFreeAsync(spare, 0);
  } else {
    cu.StreamWaitEvent(0, done, 0);
    pass(second, [last]);
  }
  pass(other, [...blocks, ...blocks]);
  cu.StreamWriteValue32_v2(other, flag, 1, 0);
  cu.CtxSynchronize();
  return kernel.mismatches();
}

test.each(['a free', 'a wait for an event'])('%s on the legacy stream is held up by a blocking one', async (input) => {
  expect(await boot(MACHINE).run(callOnLegacyStream, { env: hooked(), input })).toBe(0);
});

/** A stream that has a hold of its own is then held up, for longer, through the legacy stream. */
function waitOnBothStreams(gpu, way) {
  const { use, cu, get, alloc, stream, replayKernel, MiB } = gpu;
  use();
  const [kernel, early, late, bytes] = [replayKernel(), alloc(8), alloc(8), 4 * MiB];
  const [blocking, other] = [get.StreamCreate(0), stream()];
  const [behind, ...blocks] = Array.from({ length: 12 }, () => alloc(bytes));
  const pass = (on, some, from = 1) => some.forEach((block) => kernel.launch(on, 0, [block, bytes, from, 1]));
  for (const flag of [early, late]) cu.MemsetD32Async(flag, 0, 1, other);
  pass(other, [...blocks, behind], 0);
  cu.CtxSynchronize();

  const [first, second] = way === 'a blocking' ? [blocking, 0] : [0, blocking];
  cu.StreamWaitValue32_v2(first, early, 1, 0);
  cu.StreamWaitValue32_v2(second, late, 1, 0);
  pass(first, [behind]);
  cu.StreamWriteValue32_v2(other, early, 1, 0);
  cu.StreamSynchronize(other);
  pass(other, [...blocks, ...blocks]);
  cu.StreamWriteValue32_v2(other, late, 1, 0);
  cu.CtxSynchronize();
  return kernel.mismatches();
}

test.each(['a blocking', 'the legacy'])('%s stream with a hold of its own inherits a longer one', async (input) => {
  expect(await boot(MACHINE).run(waitOnBothStreams, { env: hooked(), input })).toBe(0);
});

/** A stream of device 0 waits, and a copy behind it reads a block of device 1. Device 1 then pages, and ends the wait. */
function waitOnOtherDevice(gpu) {
  const { use, cu, get, alloc, stream, replayKernel, MiB } = gpu;
  const bytes = 4 * MiB;
  const zero = use(0);
  const [waiter, target, flag] = [stream(), alloc(bytes), get.MemHostAlloc(8, 3)];
  const one = use(1);
  const [kernel, other] = [replayKernel(), stream()];
  const [source, ...blocks] = Array.from({ length: 12 }, () => alloc(bytes));
  const pass = (on, some, from = 1) => some.forEach((block) => kernel.launch(on, 0, [block, bytes, from, 1]));
  cu.StreamWriteValue32_v2(other, flag, 0, 0);
  pass(other, [...blocks, source], 0);
  cu.CtxSynchronize();

  cu.CtxSetCurrent(zero);
  cu.StreamWaitValue32_v2(waiter, flag, 1, 0);
  cu.MemcpyPeerAsync(target, zero, source, one, bytes, waiter);
  cu.CtxSetCurrent(one);
  pass(other, [...blocks, ...blocks]);
  cu.StreamWriteValue32_v2(other, flag, 1, 0);
  cu.CtxSynchronize();
  cu.CtxSetCurrent(zero);
  cu.CtxSynchronize();
  return kernel.mismatches();
}

test("a stream that waits holds up another device's blocks", async () => {
  expect(await boot(MACHINE).run(waitOnOtherDevice, { env: hooked() })).toBe(0);
});

function waitBeforeAllocating(gpu) {
  const { use, cu, get, stream, replayKernel, MiB } = gpu;
  use();
  const [kernel, waiter, other, bytes, flag] = [replayKernel(), stream(), stream(), 4 * MiB, get.MemHostAlloc(8, 3)];
  const pass = (on, some, from = 1) => some.forEach((block) => kernel.launch(on, 0, [block, bytes, from, 1]));
  cu.StreamWriteValue32_v2(other, flag, 0, 0);
  cu.CtxSynchronize();
  cu.StreamWaitValue32_v2(waiter, flag, 1, 0);
  pass(waiter, [get.MemAllocAsync(bytes, waiter)], 0);
  const blocks = Array.from({ length: 11 }, () => get.MemAllocAsync(bytes, other));
  pass(other, blocks, 0);
  pass(other, blocks);
  cu.StreamWriteValue32_v2(other, flag, 1, 0);
  cu.CtxSynchronize();
  return kernel.mismatches();
}

test("a wait before the job's first allocation holds its stream up", async () => {
  expect(await boot(MACHINE).run(waitBeforeAllocating, { env: hooked() })).toBe(0);
});
