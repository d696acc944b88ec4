// Jobs as a hook would report them, and random steps for the planner.
import fc from 'fast-check';
import { GRAIN_BYTES } from '../../src/pager/pieces.js';
import { MiB } from '../../src/sizes.js';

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
    this.records.push({ type: 'launch', serial, kernel, faults: this.faults, names: names.sort((a, b) => a - b) });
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
