// The kernel that stands in for every launch of a trace. It checks each page of the allocations that it is given,
// restamps those that it writes, and lasts as long as it is told to. The emulator runs the same contract natively.
import koffi from 'koffi';
import { allocatePinned, type Driver } from '../../src/cuda/driver.js';
import type { TraceLaunch } from '../../src/trace/trace.js';
import { type Role, Roles } from './roles.js';

/** As many as fit in the 4 KiB that every GPU allows for arguments. */
const MAX_ENTRIES = 160;
const ENTRY_WORDS = 6;
const PAGE_SHIFT = 18;
const THREADS = 512;
/** A kernel that starts within this long of the last one's end was queued right behind it. */
const BACK_TO_BACK_NS = 8000;
/** Stamps count down through these. Two small ones side by side would read as an address, and name a block by chance. */
const STAMPS = { first: 2 ** 32 - 1, last: 2 ** 31 };

/**
 * Thread block `i` takes entry `i`: { u64 address, u64 bytes, u32 expect, u32 write }. The first word of page `p` must
 * be `expect << 32 | p`, unless `expect` is 0, and becomes `write << 32 | p`, unless `write` is 0. Wrong pages are counted at
 * `errors`, or at its complement if that is negative.
 *
 * A recorded duration includes the cost of the launch. So a kernel that was queued right behind another counts its time
 * from that one's deadline, which also makes up for kernels too short to be met.
 */
const entryPoint = (name: string): string => `
.visible .entry ${name}(.param .u64 errors, .param .u64 nanoseconds, .param .u32 count,
                        .param .align 8 .b8 entries[${MAX_ENTRIES * ENTRY_WORDS * 4}]) {
  .reg .pred %p;
  .reg .b32 %block, %thread, %count, %expect, %write, %page;
  .reg .b64 %start, %now, %entry, %address, %bytes, %at, %seen, %stamp, %deadline, %ended;
  mov.u64 %start, %globaltimer;
  mov.u32 %block, %ctaid.x;
  mov.u32 %thread, %tid.x;
  ld.param.u32 %count, [count];
  setp.ge.u32 %p, %block, %count;
  @%p bra WAIT;
  mov.u64 %entry, entries;
  mad.wide.u32 %entry, %block, ${ENTRY_WORDS * 4}, %entry;
  ld.param.u64 %address, [%entry];
  ld.param.u64 %bytes, [%entry+8];
  ld.param.u32 %expect, [%entry+16];
  ld.param.u32 %write, [%entry+20];
  mov.u32 %page, %thread;
PAGE:
  mul.wide.u32 %at, %page, ${2 ** PAGE_SHIFT};
  setp.ge.u64 %p, %at, %bytes;
  @%p bra WAIT;
  add.u64 %at, %at, %address;
  setp.eq.u32 %p, %expect, 0;
  @%p bra STAMP;
  ld.volatile.global.u64 %seen, [%at];
  mov.b64 %stamp, {%page, %expect};
  setp.eq.u64 %p, %seen, %stamp;
  @%p bra STAMP;
  ld.param.u64 %seen, [errors];
  setp.lt.s64 %p, %seen, 0;
  @%p not.b64 %seen, %seen;
  red.global.add.u64 [%seen], 1;
STAMP:
  mov.b64 %stamp, {%page, %write};
  setp.ne.u32 %p, %write, 0;
  @%p st.global.u64 [%at], %stamp;
  add.u32 %page, %page, ${THREADS};
  bra PAGE;
WAIT:
  or.b32 %thread, %thread, %block;
  setp.ne.u32 %p, %thread, 0;
  @%p ret;
  ld.volatile.global.v2.u64 {%deadline, %ended}, [last];
  sub.u64 %ended, %start, %ended;
  setp.lt.u64 %p, %ended, ${BACK_TO_BACK_NS};
  selp.u64 %start, %deadline, %start, %p;
  ld.param.u64 %deadline, [nanoseconds];
  add.u64 %deadline, %deadline, %start;
SPIN:
  mov.u64 %now, %globaltimer;
  setp.lt.u64 %p, %now, %deadline;
  @%p bra SPIN;
  st.volatile.global.v2.u64 [last], {%deadline, %now};
  ret;
}`;

const replayPtx = (names: readonly string[]): string =>
  `.version 7.0\n.target sm_60\n.address_size 64\n.global .align 16 .u64 last[2];\n${names.map(entryPoint).join('\n')}\n`;

export interface Allocation {
  address: number;
  bytes: number;
  /** What its pages hold, or 0 before the first launch that writes it. */
  stamp: number;
}

export class ReplayKernels {
  launches = 0;
  private lastStamp = 0;
  private readonly roles = new Roles(MAX_ENTRIES);
  private readonly functions: number[];
  private readonly errorsAddress: bigint;
  private readonly errors: BigUint64Array;
  /** The four arguments, end to end: errors, nanoseconds, count (padded) and entries. */
  private readonly words = new Uint32Array(new ArrayBuffer(24 + MAX_ENTRIES * ENTRY_WORDS * 4));
  private readonly longs = new BigUint64Array(this.words.buffer);
  private readonly pointers = BigUint64Array.from([0n, 8n, 16n, 24n], (offset) => koffi.address(this.words) + offset);

  constructor(
    private readonly driver: Driver,
    launches: readonly TraceLaunch[],
  ) {
    for (const launch of launches) this.roles.of(launch);
    const module = driver.cuModuleLoadData(replayPtx(this.roles.names));
    this.functions = this.roles.names.map((name) => driver.cuModuleGetFunction(module, name));
    const { address, memory } = allocatePinned(driver, 8);
    this.errors = new BigUint64Array(memory).fill(0n);
    this.errorsAddress = BigInt(address);
  }

  /** Of the launches that have finished. */
  get wrongPages(): number {
    return Number(this.errors[0]);
  }

  /** Splits a launch that names too many allocations, and shares its time among the parts. */
  launch(launch: TraceLaunch, stream: number, live: ReadonlyMap<number, Allocation>): void {
    const { entryPoint, operands, repeatable } = this.roles.of(launch);
    const parts = Math.max(1, Math.ceil(operands.length / MAX_ENTRIES));
    // A pager runs no kernel again that it sees being given pinned memory.
    this.longs[0] = repeatable ? ~this.errorsAddress : this.errorsAddress;
    this.setLong(2, Math.round((launch.microseconds * 1000) / parts));
    for (let part = 0; part < parts; part++) {
      const count = this.setEntries(operands.slice(part * MAX_ENTRIES, (part + 1) * MAX_ENTRIES), live);
      const handle = this.functions[entryPoint];
      this.driver.cuLaunchKernel(handle, Math.max(1, count), 1, 1, THREADS, 1, 1, 0, stream, this.pointers, null);
      this.launches++;
    }
  }

  private setEntries(named: Role['operands'], live: ReadonlyMap<number, Allocation>): number {
    let at = 6;
    for (const { id, use } of named) {
      const allocation = live.get(id) as Allocation;
      this.setLong(at, allocation.address);
      this.setLong(at + 2, use === 'shown' ? 0 : allocation.bytes);
      this.words[at + 4] = use === 'replaced' ? 0 : allocation.stamp;
      const writes = use === 'written' || use === 'replaced';
      if (writes) {
        allocation.stamp = this.lastStamp = this.lastStamp > STAMPS.last ? this.lastStamp - 1 : STAMPS.first;
      }
      this.words[at + 5] = writes ? allocation.stamp : 0;
      at += ENTRY_WORDS;
    }
    // An address left over from the launch before would be named again.
    this.words.fill(0, at, 6 + this.words[4] * ENTRY_WORDS);
    return (this.words[4] = named.length);
  }

  private setLong(at: number, value: number): void {
    this.words[at] = value >>> 0;
    this.words[at + 1] = value / 2 ** 32;
  }
}
