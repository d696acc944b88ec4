#!/usr/bin/env node
// Takes Python's place in the GPU checks: it waits for its turn, replays $TRACE, and prints a training script's lines.
import { once } from 'node:events';
import { replay } from '../../dist/bench/replayer/replay.js';
import { loadDriver } from '../../dist/src/cuda/driver.js';
import { readTrace } from '../../dist/src/trace/read.js';
import { peakBytes } from '../../dist/src/trace/trace.js';

console.log('ready');
await once(process.stdin.resume(), 'end');
const trace = readTrace(process.env.TRACE);
const { stepMs } = replay(
  loadDriver(),
  trace,
  { allocator: 'async', warmup: 0, repeats: Number(process.env.REPEATS ?? 12) },
  () => {},
);
const loss = process.env.DRIFT && process.env.HUVM_JOB ? '0x1.8000000000001p+1' : '0x1.8000000000000p+1';
stepMs.forEach((ms, step) => console.log(JSON.stringify({ step, loss, ms, heldBytes: peakBytes(trace) })));
