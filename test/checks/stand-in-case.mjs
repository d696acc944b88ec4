#!/usr/bin/env node
// Takes Python's place in the matrix: it replays $TRACE, and prints a case's lines. $WRONG spoils those under huvm.
import { readSync, writeSync } from 'node:fs';
import { replay } from '../../dist/bench/replayer/replay.js';
import { loadDriver } from '../../dist/src/cuda/driver.js';
import { readTrace } from '../../dist/src/trace/read.js';

const print = (line) => writeSync(1, `${line}\n`);
if (process.argv[2].endsWith('wait_turn.py')) {
  print('ready');
  readSync(0, new Uint8Array(1));
}
if (process.env.HANGS === process.argv.at(-1)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
replay(loadDriver(), readTrace(process.env.TRACE), { allocator: 'async', warmup: 0, repeats: 1 }, () => {});
print(`result ${process.env.HUVM_JOB && process.env.WRONG === process.argv.at(-1) ? 'bad' : 'good'} 1.5 20`);
