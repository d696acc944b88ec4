// Jobs as a hook would report them, and random steps for the planner.
import fc from 'fast-check';
import { cutIntoPieces, GRAIN_BYTES } from '../../src/pager/pieces.js';
import { liveBytes } from '../../src/pager/step.js';
import { CARD } from '../../src/protocol/records.js';
import { GiB, MiB } from '../../src/sizes.js';

/** Collects records. Every launch takes 100 µs and, unless told otherwise, faults. */
export class Job {
  records = [];
  faults = 1;
  #ids = 0;
  #serial = 0;

  alloc(bytes) {
    this.records.push({ type: 'alloc', id: ++this.#ids, stream: 0, bytes, offset: 0 });
    return this.#ids;
  }

  free(...ids) {
    for (const id of ids) this.records.push({ type: 'free', id, stream: 0 });
  }

  launch(kernel, ...names) {
    const serial = this.#serial++;
    names.sort((a, b) => a - b);
    this.records.push({ type: 'launch', serial, kernel, faults: this.faults, names, writes: names, repeatable: false });
    this.records.push({ type: 'launchTime', serial, durationNs: 100_000 });
  }

  /** A forward and a backward pass through identical layers. Returns the output, which the caller frees. */
  train(weights, bytes = 8 * MiB) {
    const saved = weights.map((weight) => {
      const activation = this.alloc(bytes);
      this.launch(1, weight, activation);
      return activation;
    });
    const output = this.alloc(4 * MiB);
    this.launch(2, saved.at(-1), output);
    for (const [layer, activation] of [...saved.entries()].reverse()) {
      this.launch(3, weights[layer], activation);
      this.free(activation);
    }
    return output;
  }

  weights(count) {
    return Array.from({ length: count }, () => this.alloc(2 * MiB));
  }

  get events() {
    return this.records.filter(({ type }) => type !== 'launchTime');
  }

  take() {
    return this.records.splice(0);
  }
}

export const FRAME_BYTES = 4 * MiB;

export const anyStep = fc.integer({ min: 4, max: 70 }).chain((launches) => {
  const block = fc
    .record({
      grains: fc.integer({ min: 8, max: 60 }),
      born: fc.nat(launches - 1),
      later: fc.uniqueArray(fc.integer({ min: 1, max: launches - 1 }), { maxLength: 3 }),
      lingers: fc.nat(3),
      offset: fc.option(fc.nat(15), { freq: 2 }),
    })
    .map(({ grains, born, later, lingers, offset }) => {
      const uses = [0, ...later.sort((a, b) => a - b)].map((delay) => born + delay);
      const bytes = grains * GRAIN_BYTES;
      return offset === null
        ? { bytes, uses, dies: Math.min(uses.at(-1) + 1 + lingers, born + launches) }
        : { bytes, uses, dies: Infinity, offset: offset * GRAIN_BYTES };
    });
  return fc.record({
    seconds: fc.array(fc.constantFrom(5e-6, 1e-4, 2e-3), { minLength: launches, maxLength: launches }),
    blocks: fc.array(block, { minLength: 10, maxLength: 50 }),
  });
});

export const resourcesFor = (step, share, leases = []) => ({
  frames: Math.ceil((share * Math.max(...liveBytes(step))) / FRAME_BYTES),
  frameBytes: FRAME_BYTES,
  hostLimitBytes: 4 * GiB,
  hostRate: 55e9,
  donors: leases.map((leaseBytes) => ({ leaseBytes, rate: 375e9, hostRate: 55e9 })),
});

/** Follows a layout as the hook would, and lists what it would have had to do unplanned once the step is steady. */
export function surprises({ seconds, blocks }, { placements, moves }) {
  const launches = seconds.length;
  const pieces = blocks.map(({ bytes }, block) => {
    const { offset, frames } = placements[block];
    return cutIntoPieces(bytes, offset, FRAME_BYTES).map((piece, index) => ({ ...piece, block, frame: frames[index] }));
  });
  const found = [];
  for (let at = 0; at < 5 * launches; at++) {
    const is = (time) => time % launches === at % launches;
    const note = (what) => at >= 3 * launches && found.push(`${what} at ${at % launches}`);
    const named = new Set([...blocks.keys()].filter((block) => blocks[block].uses.some(is)));
    const enter = (piece) => {
      for (const other of pieces.flat()) {
        if (!other.onCard || other.frame !== piece.frame || other.end <= piece.begin || piece.end <= other.begin)
          continue;
        if (named.has(other.block)) note('a frame held twice');
        if (other.dirty) note('an eviction');
        Object.assign(other, { onCard: false, dirty: false });
      }
      piece.onCard = true;
    };
    blocks.forEach(({ dies, drops = [] }, block) => {
      if (is(dies) || drops.some(({ from }) => is(from)))
        for (const piece of pieces[block]) Object.assign(piece, { onCard: false, dirty: false, written: false });
    });
    for (const { slot, piece: index, to } of moves[at % launches]) {
      const piece = pieces[slot][index];
      if (to === CARD && !piece.onCard) enter(piece);
      if (to !== CARD && !named.has(slot)) piece.dirty = false;
    }
    for (const piece of [...named].flatMap((block) => pieces[block])) {
      if (!piece.onCard && piece.written) note('a fault');
      if (!piece.onCard) enter(piece);
      piece.dirty = piece.written = true;
    }
  }
  return found;
}
