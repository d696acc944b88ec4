// A CUDA program for the clusters' checks. `pages.js MIB` has so much memory, and in each round checks every byte of it
// and writes new ones, until SIGTERM. `pages.js all` takes all the memory that it can get, and says how much that is.
import { setTimeout as sleep } from 'node:timers/promises';
import { allocatePinned, deviceUuid, loadDriver, useDevice } from '../../src/cuda/driver.js';
import { KiB, MiB } from '../../src/sizes.js';

const BLOCK_BYTES = 4 * MiB;
const PAGE_WORDS = (256 * KiB) / 4;

const driver = loadDriver();
const device = useDevice(driver, 0);

function takeAll(): void {
  let bytes = 0;
  try {
    for (; ; bytes += 2 * MiB) driver.cuMemAlloc_v2(2 * MiB);
  } catch {
    console.log(`${bytes / MiB} MiB of ${deviceUuid(driver, device)}`);
  }
}

async function train(bytes: number): Promise<never> {
  const blocks = Array.from({ length: bytes / BLOCK_BYTES }, () => driver.cuMemAlloc_v2(BLOCK_BYTES));
  const host = allocatePinned(driver, BLOCK_BYTES);
  const [seen, pattern] = [Buffer.from(host.memory), new Uint32Array(BLOCK_BYTES / 4)];
  // No two pages are alike, in any round or in another job.
  const seed = Math.floor(Math.random() * 2 ** 31);
  function contentOf(block: number, round: number): Buffer {
    const first = seed + (round * blocks.length + block) * (pattern.length / PAGE_WORDS);
    for (let at = 0; at < pattern.length; at += PAGE_WORDS) pattern.fill(first + at / PAGE_WORDS, at, at + PAGE_WORDS);
    return Buffer.from(pattern.buffer);
  }
  function copy(to: number, from: number): void {
    driver.cuMemcpyAsync(to, from, BLOCK_BYTES, 0);
    driver.cuCtxSynchronize();
  }

  let isEnding = false;
  process.on('SIGTERM', () => (isEnding = true));
  for (let round = 0; ; round++) {
    const isLast = isEnding;
    for (const [block, address] of blocks.entries()) {
      if (round > 0) copy(host.address, address);
      if (round > 0 && !seen.equals(contentOf(block, round - 1))) throw new Error(`block ${block} is wrong`);
      contentOf(block, round).copy(seen);
      copy(address, host.address);
      await sleep(20);
    }
    if (round > 0) console.log(`round ${round}: every page is right`);
    if (isLast) process.exit(0);
  }
}

if (process.argv[2] === 'all') takeAll();
else await train(Number(process.argv[2]) * MiB);
