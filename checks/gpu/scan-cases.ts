// A program that gives the hook's scan kernel the same tables on any driver, and prints what it reports.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { allocatePinned, loadDriver, useDevice } from '../../src/cuda/driver.js';
import { packageRoot } from '../../src/paths.js';

/** As in native/uvm_hooks/sight/scan_abi.h. The address space need not exist. */
const [SPACE, SPACE_BYTES, USED_BYTES] = [0x5a00_0000_0000n, 1n << 43n, 1n << 35n];
const [REPORT_WORDS, ARGUMENT_WORDS, THREADS] = [65536, 264, 256];
const BLOCK = SPACE + (1n << 26n);

interface Case {
  words: number;
  /** By index. All other words are 0, or what `fill` gives. */
  set?: Record<number, bigint>;
  fill?: (index: number) => bigint;
  known?: [address: bigint, bytes: bigint][];
  alarm?: bigint;
}

const manyKnown = Array.from({ length: 128 }, (_, at): [bigint, bigint] => [BLOCK + BigInt(at) * 4096n, 16n]);

/** The last one kills the context. */
const CASES: Record<string, Case> = {
  'no words': { words: 0 },
  'the first and the last word': { words: 1001, set: { 0: BLOCK, 1000: BLOCK + 1n, 1001: BLOCK + 2n } },
  'the ends of the space': {
    words: 6,
    fill: (at) => SPACE + [-1n, 0n, USED_BYTES - 1n, USED_BYTES, SPACE_BYTES - 1n, SPACE_BYTES, 0n][at],
  },
  'the ends of known extents': {
    words: 4,
    fill: (at) => BLOCK + 127n * 4096n + [-1n, 0n, 15n, 16n, 0n][at],
    known: manyKnown,
  },
  'more words than threads': { words: 700_001, fill: (at) => (at % 1000 ? SPACE + USED_BYTES : BLOCK + BigInt(at)) },
  'more hits than fit': { words: 70_000, fill: () => BLOCK },
  'a guard with nothing to say': {
    words: 40,
    set: { 0: BLOCK + 8n, 1: SPACE + USED_BYTES, 2: SPACE + (1n << 24n) - 1n, 39: SPACE + (1n << 32n) - (1n << 24n) },
    known: manyKnown,
    alarm: 7n,
  },
  'a guard that fires': { words: 5000, set: { 4999: SPACE + (1n << 24n) }, known: manyKnown, alarm: 7n },
};

const driver = loadDriver();
useDevice(driver, 0);
const ptx = readFileSync(join(packageRoot, 'native/uvm_hooks/sight/scan.ptx'), 'utf8');
const kernel = driver.cuModuleGetFunction(driver.cuModuleLoadData(ptx), 'huvm_scan');
const report = allocatePinned(driver, 16 + 8 * REPORT_WORDS);
const launch = allocatePinned(driver, 8 * ARGUMENT_WORDS);

function run({ words, set = {}, fill = () => 0n, known = [], alarm = 0n }: Case): object {
  const bytes = 8 * (words + 1);
  const [source, table] = [allocatePinned(driver, bytes), driver.cuMemAlloc_v2(bytes)];
  new BigUint64Array(source.memory).forEach((_, at, all) => (all[at] = set[at] ?? fill(at)));
  driver.cuMemcpyAsync(table, source.address, bytes, 0);
  const head = [table, words, SPACE, SPACE_BYTES, USED_BYTES, report.address, alarm, known.length];
  new BigUint64Array(launch.memory).set([...head.map(BigInt), ...known.flat()]);
  const reported = new BigUint64Array(report.memory).fill(0n);
  const blocks = Math.min(Math.floor(words / THREADS) + 1, 1024);
  driver.cuLaunchKernel(kernel, blocks, 1, 1, THREADS, 1, 1, 0, 0, BigUint64Array.of(BigInt(launch.address)), null);
  let killsContext = false;
  try {
    driver.cuCtxSynchronize();
  } catch {
    killsContext = true;
  }
  const [hits, misses] = new Uint32Array(report.memory);
  const offsets = [...reported.slice(2, 2 + hits)].map((word) => Number(word - SPACE));
  return { hits, misses, alarm: Number(reported[1]), killsContext, sum: offsets.reduce((a, b) => a + b, 0) };
}

console.log(JSON.stringify(Object.fromEntries(Object.entries(CASES).map(([name, one]) => [name, run(one)]))));
