// Lines up periods that differ a little, as `diff` lines up two texts, and merges them into one that has all of their
// allocations and launches.
import sequences from '@jest/diff-sequences';

// The package's types describe its CommonJS form, where the function is one level down.
const diff = sequences as unknown as typeof sequences.default;

/** An allocation or a launch, as far as it takes to know it again in another period. */
export type Likeness =
  | { type: 'launch'; kernel: number; anchor: number }
  /** For how many launches it lived, if it has been freed. Its size says little. */
  | { type: 'alloc'; life?: number };

/** Lives below this many launches are all short. */
const SHORT_LIFE = 8;

function isSame(one: Likeness, other: Likeness): boolean {
  if (one.type === 'launch') {
    // A library picks its kernel by the sizes, so the anchor says more.
    return other.type === 'launch' && one.anchor === other.anchor && (one.anchor !== 0 || one.kernel === other.kernel);
  }
  if (other.type === 'launch') return false;
  if (one.life === undefined || other.life === undefined) return true;
  return Math.max(one.life, other.life) <= 2 * Math.min(one.life, other.life) + SHORT_LIFE;
}

/** Each entry of the result lists what the periods have at one place, in their order. */
export function align<Item extends Likeness>(periods: readonly Item[][]): Item[][] {
  let merged: Item[][] = [];
  for (const period of periods) {
    const next: Item[][] = [];
    let [mergedDone, periodDone] = [0, 0];
    const takeCommon = (count: number, inMerged: number, inPeriod: number): void => {
      while (mergedDone < inMerged) next.push(merged[mergedDone++]);
      while (periodDone < inPeriod) next.push([period[periodDone++]]);
      for (let left = count; left > 0; left--) next.push([...merged[mergedDone++], period[periodDone++]]);
    };
    diff(merged.length, period.length, (a, b) => isSame(merged[a][0], period[b]), takeCommon);
    takeCommon(0, merged.length, period.length);
    merged = next;
  }
  return merged;
}
