// Gives each piece of the step a frame for good. Pieces that are never on the card at the same time share frames, and
// all of them stay mapped, so a steady step makes no mapping call.
import { groupBy } from '../group-by.js';
import { sum } from '../sum.js';
import type { Eviction } from './evictions.js';
import { GROUP, Loads } from './loads.js';
import { cutIntoPieces, GRAIN_BYTES, type Stretch } from './pieces.js';
import { type Block, bytesOverTime, lifeOf, liveBytes, type Span, type Step, withinPeriod } from './step.js';
import { Crowding, grainsOf, type Stay, Timetable } from './timetable.js';

export interface Placement {
  /** How far into its first frame the block starts. */
  offset: number;
  /** For each of its pieces. */
  frames: number[];
}

interface Life {
  block: Block;
  evictions: Eviction[];
}

function spansOnCard(block: Block, absences: readonly Span[], launches: number): Span[] {
  const life = lifeOf(block, launches);
  const spans: Span[] = [];
  let from = life.from;
  for (const absence of [...absences, ...(block.drops ?? [])].sort((a, b) => a.from - b.from)) {
    spans.push({ from, to: absence.from });
    from = absence.to;
  }
  return [...spans, { from, to: life.to }].flatMap((span) => withinPeriod(span, launches));
}

/**
 * When the bytes of a block, or of all lives of a segment, are on the card. They can differ, since large blocks are
 * evicted in part.
 */
class Stays {
  private readonly known = new Map<string, Stay>();

  constructor(
    private readonly lives: readonly Life[],
    private readonly crowding: Crowding,
  ) {}

  /**
   * The stay of the block's bytes from `begin` to `end`. All of them are taken to come and go with the byte in their
   * middle.
   */
  of(begin: number, end: number): Stay {
    const middle = (begin + end) / 2;
    const absences = this.lives.map(({ evictions }) =>
      evictions.filter(({ start, bytes }) => start <= middle && middle < start + bytes),
    );
    const key = absences.map((ofLife) => ofLife.at(0)?.start).join();
    const stay = this.known.get(key) ?? this.between(absences);
    this.known.set(key, stay);
    return stay;
  }

  private between(absences: readonly Span[][]): Stay {
    const spans = this.lives.flatMap(({ block }, nth) => spansOnCard(block, absences[nth], this.crowding.launches));
    return { spans, launches: sum(spans, ({ from, to }) => to - from), fullest: this.crowding.fullestOf(spans) };
  }
}

/** Looking at more frames than this for a gap takes long, and finds little better. */
const MAX_CANDIDATES = 8;

interface Offer {
  frame: number;
  gaps: Stretch[];
  /** The share of the stay for which the frame is still empty. */
  emptyShare: number;
}

class Packer {
  readonly frames: Timetable[] = [];
  /** It counts only the pieces that are smaller than a frame. */
  private readonly loads: Loads;

  constructor(
    private readonly launches: number,
    private readonly frameBytes: number,
  ) {
    this.loads = new Loads(launches);
  }

  place(block: Block, stays: Stays): Placement {
    const offset = block.offset ?? this.chooseOffset(block.bytes, stays);
    let start = 0;
    let previous: { stay: Stay; frame: number } | undefined;
    const frames = cutIntoPieces(block.bytes, offset, this.frameBytes).map((piece) => {
      const bytes = piece.end - piece.begin;
      const stay = stays.of(start, (start += bytes));
      let frame = bytes < this.frameBytes ? this.findShared(piece, stay) : undefined;
      if (frame === undefined) {
        frame = this.findEmpty(stay, previous?.stay === stay ? previous.frame : 0);
        previous = { stay, frame };
      }
      this.book(frame, piece, stay);
      return frame;
    });
    return { offset, frames };
  }

  private book(frame: number, piece: Stretch, stay: Stay): void {
    this.frames[frame].book(piece, stay);
    if (piece.end - piece.begin === this.frameBytes) return;
    for (const span of stay.spans) this.loads.add(frame, span, (piece.end - piece.begin) / GRAIN_BYTES);
  }

  /** A block starts where another ends, and runs on into other frames if it must. Any other start leaves two gaps. */
  private chooseOffset(bytes: number, stays: Stays): number {
    if (bytes % this.frameBytes === 0) return 0;
    const stay = stays.of(0, bytes % this.frameBytes);
    // A sliver of a head is not worth a copy and a mapping of its own.
    const least = Math.min(bytes, this.frameBytes / 32);
    const useful = ({ begin, end }: Stretch): boolean => end - begin >= (end === this.frameBytes ? least : bytes);
    let best = { offset: 0, waste: Infinity };
    for (const { gaps, emptyShare } of this.findGaps(
      stay,
      { begin: this.frameBytes - least, end: this.frameBytes },
      bytes,
      useful,
    )) {
      for (const { begin, end } of gaps) {
        const waste = emptyShare + (end - begin >= bytes ? end - begin - bytes : begin) / this.frameBytes;
        if (waste < best.waste) best = { offset: begin, waste };
      }
    }
    return best.offset;
  }

  /**
   * Of the frames that others use in part, finds the one that this piece fills best. One that would otherwise be empty
   * for much of the stay is worse, since a whole piece could have it then.
   */
  private findShared(piece: Stretch, stay: Stay): number | undefined {
    const bytes = piece.end - piece.begin;
    const useful = ({ begin, end }: Stretch): boolean => begin <= piece.begin && piece.end <= end;
    let best: { frame?: number; waste: number } = { waste: Infinity };
    for (const { frame, gaps, emptyShare } of this.findGaps(stay, piece, Infinity, useful)) {
      const waste = emptyShare + (gaps[0].end - gaps[0].begin - bytes) / this.frameBytes;
      if (waste < best.waste) best = { frame, waste };
    }
    return best.frame;
  }

  /**
   * Finds gaps in the frames that are partly taken when the card is fullest, since a gap costs most then. If there are
   * none, it looks in mid-stay: pieces that leave one after another are each alone at the fullest moment.
   */
  private findGaps(stay: Stay, wanted: Stretch, orBytes: number, useful: (gap: Stretch) => boolean): Offer[] {
    if (stay.spans.length === 0) return [];
    const offers = this.offersAt(stay.fullest, stay, wanted, orBytes, useful);
    const { from, to } = stay.spans[0];
    return offers.length > 0 ? offers : this.offersAt((from + to - 1) >> 1, stay, wanted, orBytes, useful);
  }

  /** Of the frames that are partly taken at a launch, some that have `wanted` free, or else `orBytes` anywhere. */
  private offersAt(
    launch: number,
    stay: Stay,
    wanted: Stretch,
    orBytes: number,
    useful: (gap: Stretch) => boolean,
  ): Offer[] {
    const found: Offer[] = [];
    const grains = grainsOf(wanted);
    let loads: Uint8Array | undefined;
    for (let frame = this.frames.length - 1; frame >= 0 && found.length < MAX_CANDIDATES; frame--) {
      if (!loads || frame % GROUP === GROUP - 1) loads = this.loads.at(launch, Math.floor(frame / GROUP));
      const spare = this.frameBytes - loads[frame % GROUP] * GRAIN_BYTES;
      if (spare === this.frameBytes || spare < wanted.end - wanted.begin) continue;
      const timetable = this.frames[frame];
      if (spare < orBytes && timetable.isTaken(grains, launch)) continue;
      const survey = timetable.survey(stay);
      const gaps = survey.gaps.filter(useful);
      if (gaps.length > 0) found.push({ frame, gaps, emptyShare: survey.emptyShare });
    }
    return found;
  }

  private findEmpty(stay: Stay, first: number): number {
    let index = first;
    while (index < this.frames.length && !this.frames[index].isEmptyFor(stay)) index++;
    if (index === this.frames.length) this.frames.push(new Timetable(this.launches, this.frameBytes));
    return index;
  }
}

export interface Packing {
  /** For each block of the step. */
  placements: Placement[];
  frames: number;
  /** For each launch, how many frames are in use beyond the limit. */
  excess: number[];
}

/** Uses as many frames as it takes. The caller evicts more if that is too many. */
export function assignFrames(step: Step, absences: readonly Eviction[], frameBytes: number, limit: number): Packing {
  const launches = step.seconds.length;
  const lives = step.blocks.map((block): Life => ({ block, evictions: [] }));
  for (const absence of absences) if (absence.to > absence.from) lives[absence.block].evictions.push(absence);
  const absent = bytesOverTime(launches, absences);
  const crowding = new Crowding(liveBytes(step).map((bytes, at) => bytes - absent[at]));
  const placedAs = (index: number): number => step.blocks[index].segment ?? index;
  const queue = [...groupBy([...lives.keys()], placedAs)].map(([index, indexes]) => {
    const together = indexes.map((each) => lives[each]);
    const [{ block, evictions }] = together;
    const stays = new Stays(together, crowding);
    return {
      block,
      index,
      stays,
      hasSeveralStays: Number(together.length > 1 || evictions.length > 0 || block.drops !== undefined),
      length: stays.of(0, block.bytes).launches,
    };
  });
  // First fit does best with the hardest first: what has several stays, and then what is on the card longest.
  queue.sort((a, b) => b.hasSeveralStays - a.hasSeveralStays || b.length - a.length || b.block.bytes - a.block.bytes);

  const packer = new Packer(launches, frameBytes);
  const placed = new Array<Placement>(lives.length);
  for (const { block, index, stays } of queue) placed[index] = packer.place(block, stays);
  const placements = lives.map((_, index) => placed[placedAs(index)]);
  const beyond = packer.frames.slice(limit);
  const excess = step.seconds.map((_, at) => sum(beyond, (frame) => Number(frame.isUsed(at))));
  return { placements, frames: packer.frames.length, excess };
}
