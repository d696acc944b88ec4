import type { Stretch } from './pieces.js';
import type { Span } from './step.js';

/** The launches during which a piece wants its frame: spans within the period, and the same as words of 32 bits. */
export class Stay {
  readonly words: number[] = [];
  readonly bits: number[] = [];
  readonly launches: number = 0;

  constructor(readonly spans: readonly Span[]) {
    for (const { from, to } of spans) {
      this.launches += to - from;
      for (let word = from >> 5; word <= (to - 1) >> 5; word++) {
        const [low, high] = [Math.max(from - 32 * word, 0), Math.min(to - 32 * word, 32)];
        this.words.push(word);
        this.bits.push((-1 << low) & (-1 >>> (32 - high)));
      }
    }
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
      for (let bits = this.bits[at] & ~launches[this.words[at]]; bits !== 0; bits &= bits - 1) count++;
    }
    return count;
  }
}

interface Booking extends Stretch {
  bits: number;
}

/** Who has which bytes of one frame, and when. */
export class Timetable {
  /** The launches during which any of the frame is booked, and those when one piece has all of it. */
  readonly used: Int32Array;
  private readonly full: Int32Array;
  /** The bookings of part of the frame, by word, so that a query costs the same in a step of any length. */
  private readonly shared = new Map<number, Booking[]>();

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
    stay.words.forEach((word, at) => {
      const bookings = this.shared.get(word) ?? [];
      this.shared.set(word, bookings);
      bookings.push({ begin, end, bits: stay.bits[at] });
    });
  }

  /** The stretches that are free for all of the stay, in order. Only those that are `useful`. */
  gaps(stay: Stay, useful: (gap: Stretch) => boolean): Stretch[] {
    if (stay.meets(this.full)) return [];
    let gaps: Stretch[] = [{ begin: 0, end: this.frameBytes }];
    for (let at = 0; at < stay.words.length && gaps.length > 0; at++) {
      if ((this.used[stay.words[at]] & stay.bits[at]) === 0) continue;
      for (const booking of this.shared.get(stay.words[at]) ?? []) {
        if (booking.bits & stay.bits[at] && overlapsAny(gaps, booking)) gaps = without(gaps, booking).filter(useful);
      }
    }
    return gaps;
  }
}

function overlapsAny(gaps: readonly Stretch[], { begin, end }: Stretch): boolean {
  for (const gap of gaps) if (gap.begin < end && begin < gap.end) return true;
  return false;
}

function without(gaps: readonly Stretch[], taken: Stretch): Stretch[] {
  const rest: Stretch[] = [];
  for (const { begin, end } of gaps) {
    if (begin < taken.begin) rest.push({ begin, end: Math.min(end, taken.begin) });
    if (end > taken.end) rest.push({ begin: Math.max(begin, taken.end), end });
  }
  return rest;
}
