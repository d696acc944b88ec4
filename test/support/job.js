// A CUDA program that tests steer. Each line of input is a number of 4 MiB blocks to have, and is answered when it
// has them; `fill` takes as many as it can get. In between it keeps reading its blocks back, unless it has been told
// `idle` and not yet `wake`, and exits with status 3 if one has changed.
import { Buffer } from 'node:buffer';
import { createInterface } from 'node:readline';
import { setInterval } from 'node:timers';
import { allocatePinned, loadDriver, useDevice } from '../../dist/src/cuda/driver.js';

const BLOCK_BYTES = 4 << 20;
const MARK_BYTES = 4096;
const TURN_MS = Number(process.env.JOB_TURN_MS ?? 20);
const driver = loadDriver();
useDevice(driver, 0);
const host = allocatePinned(driver, MARK_BYTES);
const mark = Buffer.from(host.memory);
const blocks = [];

function check(at) {
  mark.fill(0);
  driver.cuMemcpyAsync(host.address, blocks[at], MARK_BYTES, 0);
  driver.cuCtxSynchronize();
  if (mark.some((byte) => byte !== at + 1)) process.exit(3);
}

function grow() {
  mark.fill(blocks.push(driver.cuMemAlloc_v2(BLOCK_BYTES)));
  driver.cuMemcpyAsync(blocks.at(-1), host.address, MARK_BYTES, 0);
  driver.cuCtxSynchronize();
}

let turn = 0;
let idle = 'JOB_STARTS_IDLE' in process.env;
setInterval(() => !idle && blocks.length > 0 && check(turn++ % blocks.length), TURN_MS).unref();

for await (const line of createInterface(process.stdin)) {
  if (line === 'idle' || line === 'wake') idle = line === 'idle';
  // Emulated time passes only in calls, and this one takes 20 ms.
  if (line === 'wait') allocatePinned(driver, 64 << 20);
  while (blocks.length > Number(line)) driver.cuMemFree_v2(blocks.pop());
  while (blocks.length < Number(line)) grow();
  try {
    while (line === 'fill') grow();
  } catch (error) {
    if (!error.message.includes('OUT_OF_MEMORY')) throw error;
  }
  console.log(blocks.length);
}
blocks.forEach((_, at) => check(at));
