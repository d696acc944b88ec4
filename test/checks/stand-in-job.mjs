#!/usr/bin/env node
// Takes Python's place in the GPU checks: it waits for its turn, replays $TRACE, and prints a training script's lines.
import { openSync, readSync, writeSync } from 'node:fs';
import { replay } from '../../dist/bench/replayer/replay.js';
import { loadDriver } from '../../dist/src/cuda/driver.js';
import { readTrace } from '../../dist/src/trace/read.js';
import { peakBytes } from '../../dist/src/trace/trace.js';

const option = (name) => process.argv.findLast((word) => word.startsWith(`--${name}=`))?.split('=')[1];
const print = (line) => writeSync(1, `${line}\n`);
const awaitLine = () => readSync(0, new Uint8Array(1)) || process.exit();

print('ready');
awaitLine();
const trace = readTrace(process.env.TRACE);
const loss = process.env.DRIFT && process.env.HUVM_JOB ? '0x1.8000000000001p+1' : '0x1.8000000000000p+1';
const steps = Number(option('steps'));
let [step, since] = [-1, 0];
replay(loadDriver(), trace, { allocator: 'async', warmup: 0, repeats: steps }, () => {
  if (step >= 0) print(JSON.stringify({ step, loss, ms: Date.now() - since, heldBytes: peakBytes(trace) }));
  if (++step === steps) process.exit();
  if (process.env.LEAK) openSync(process.env.TRACE);
  if (option('pause')) {
    print(JSON.stringify({ pausedAt: Date.now() }));
    // As long as a real step, for the daemon to act in.
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100);
    awaitLine();
  }
  since = Date.now();
});
