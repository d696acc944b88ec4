import { GRAIN_BYTES, type Stretch } from './pieces.js';
import type { Span } from './step.js';

/** One word of the set of numbers from `from` up to `to`. */
function bitsOf(from: number, to: number, word: number): number {
  const low = Math.max(from - 32 * word, 0);
  const high = Math.min(to - 32 * word, 32);
  return low < high ? (-1 << low) & (-1 >>> (32 - high)) : 0;
}

/** The launches during which a piece wants its frame: spans within the period, and the same as words of 32 bits. */
export class Stay {
  readonly words: number[] = [];
  readonly bits: number[] = [];
  readonly launches: number = 0;
  /** The one of its launches at which the card is fullest. */
  readonly fullest: number;

  /** `crowding` is the bytes on the card at each launch. */
  constructor(
    readonly spans: readonly Span[],
    crowding: Float64Array,
  ) {
    let fullest = spans.at(0)?.from ?? 0;
    for (const { from, to } of spans) {
      for (let at = from; at < to; at++) if (crowding[at] > crowding[fullest]) fullest = at;
      this.launches += to - from;
      for (let word = from >> 5; word <= (to - 1) >> 5; word++) {
        this.words.push(word);
        this.bits.push(bitsOf(from, to, word));
      }
    }
    this.fullest = fullest;
  }

  meets(launches: Int32Array): boolean {
    for (let at = 0; at < this.words.length; at++) if (launches[this.words[at]] & this.bits[at]) return true;
    return false;
  }

  addTo(launches: Int32Array): void {
    for (let at = 0; at < this.words.length; at++) launches[this.words[at]] |= this.bits[at];
  }

  /** How many of its launches are not among these. */
  countOutside(launches: Int32Array): number {
    let count = 0;
    for (let at = 0; at < this.words.length; at++) {
      let bits = this.bits[at] & ~launches[this.words[at]];
      if (bits === -1) count += 32;
      else for (; bits !== 0; bits &= bits - 1) count++;
    }
    return count;
  }
}

/** A set of a frame's grains is this many words of 32 bits, which is enough for the hook's largest frames. */
const MASK_WORDS = 4;

export function grainsOf({ begin, end }: Stretch): number[] {
  const grains = [];
  for (let word = 0; word < MASK_WORDS; word++) grains.push(bitsOf(begin / GRAIN_BYTES, end / GRAIN_BYTES, word));
  return grains;
}

/** Who has which bytes of one frame, and when. A query costs the same in a step of any length. */
export class Timetable {
  /** The launches during which any of the frame is booked, and those when one piece has all of it. */
  readonly used: Int32Array;
  private readonly full: Int32Array;
  /** For each word of launches, the bookings of part of the frame, and all the grains that they take. */
  private readonly bookings: ({ bits: number; grains: number[] }[] | undefined)[] = [];
  private grains?: Int32Array;

  constructor(
    launches: number,
    private readonly frameBytes: number,
  ) {
    this.used = new Int32Array(Math.ceil(launches / 32));
    this.full = new Int32Array(this.used.length);
  }

  book({ begin, end }: Stretch, stay: Stay): void {
    stay.addTo(this.used);
    if (end - begin === this.frameBytes) {
      stay.addTo(this.full);
      return;
    }
    const grains = grainsOf({ begin, end });
    const all = (this.grains ??= new Int32Array(MASK_WORDS * this.used.length));
    stay.words.forEach((word, at) => {
      (this.bookings[word] ??= []).push({ bits: stay.bits[at], grains });
      for (let part = 0; part < MASK_WORDS; part++) all[MASK_WORDS * word + part] |= grains[part];
    });
  }

  isUsed(launch: number): boolean {
    return (this.used[launch >> 5] & (1 << (launch & 31))) !== 0;
  }

  /** A quick test that rules most frames out: whether a piece that shares the frame has any of these grains then. */
  isTaken(grains: readonly number[], launch: number): boolean {
    for (const booking of this.bookings[launch >> 5] ?? []) {
      if ((booking.bits & (1 << (launch & 31))) === 0) continue;
      for (let part = 0; part < MASK_WORDS; part++) if (booking.grains[part] & grains[part]) return true;
    }
    return false;
  }

  /** The stretches that are free for all of the stay, in order. */
  gaps(stay: Stay): Stretch[] {
    if (stay.meets(this.full)) return [];
    if (!this.grains) return [{ begin: 0, end: this.frameBytes }];
    const taken = new Array<number>(MASK_WORDS).fill(0);
    for (let at = 0; at < stay.words.length; at++) {
      const word = stay.words[at];
      const bits = stay.bits[at];
      if (bits === -1) {
        for (let part = 0; part < MASK_WORDS; part++) taken[part] |= this.grains[MASK_WORDS * word + part];
        continue;
      }
      for (const booking of this.bookings[word] ?? []) {
        if (booking.bits & bits) for (let part = 0; part < MASK_WORDS; part++) taken[part] |= booking.grains[part];
      }
    }
    const gaps: Stretch[] = [];
    for (let grain = 0, begin = 0, count = this.frameBytes / GRAIN_BYTES; grain <= count; grain++) {
      if (grain < count && (taken[grain >> 5] & (1 << (grain & 31))) === 0) continue;
      if (grain > begin) gaps.push({ begin: begin * GRAIN_BYTES, end: grain * GRAIN_BYTES });
      begin = grain + 1;
    }
    return gaps;
  }
}
