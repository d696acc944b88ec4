// A piece keeps its frame while it is written out, and needs it again while it is fetched. This works out for how long,
// treating the card as one pool of bytes and the links as one pipe each way.
import type { Eviction } from './evictions.js';
import { bytesOverTime, liveBytes, modulo, type Span, type Step } from './step.js';

/**
 * Sends items down one pipe as soon as each starts, in that order, while the launches run. A launch that the card has
 * no room for stalls until enough has been sent. Returns for how many launches each item lingers on the card.
 */
function drain(
  items: readonly (Span & { bytes: number })[],
  seconds: readonly number[],
  room: Float64Array,
  rate: number,
): number[] {
  const launches = seconds.length;
  const starting = Array.from({ length: launches }, (): number[] => []);
  items.forEach((item, index) => starting[modulo(item.from, launches)].push(index));
  const lingers = items.map(() => 0);
  const queue: { index: number; since: number }[] = [];
  let [head, queued, sent] = [0, 0, 0];
  const finish = (at: number): void => {
    const { index, since } = queue[head++];
    const { from, to, bytes } = items[index];
    // The first lap fills the pipe, and the third lets the second end.
    if (Math.floor(since / launches) === 1) lingers[index] = Math.min(at - since, to - from);
    queued -= bytes;
    sent = Math.max(0, sent - bytes);
  };
  for (let at = 0; at < 3 * launches; at++) {
    for (const index of starting[at % launches]) {
      queue.push({ index, since: at });
      queued += items[index].bytes;
    }
    while (head < queue.length && queued > room[at % launches]) finish(at);
    sent += seconds[at % launches] * rate;
    while (head < queue.length && sent >= items[queue[head].index].bytes) finish(at + 1);
    if (head === queue.length) sent = 0;
  }
  return lingers;
}

/** Narrows each eviction to the launches during which its frame can really be another's. */
export function allowForCopies(
  step: Step,
  evictions: readonly Eviction[],
  budgetBytes: number,
  rate: number,
): Eviction[] {
  const { seconds } = step;
  const live = liveBytes(step);
  const roomWith = (absent: readonly Eviction[]): Float64Array =>
    bytesOverTime(seconds.length, absent).map((bytes, at) => budgetBytes - live[at] + bytes);

  const writing = drain(evictions, seconds, roomWith(evictions), rate);
  const written = evictions.map((eviction, index) => ({ ...eviction, from: eviction.from + writing[index] }));
  // Fetching as late as will do is writing as early as can be, with time reversed.
  const mirrored = written.map(({ from, to, bytes, returns }) => ({
    from: -to,
    to: -from,
    bytes: returns ? bytes : 0,
  }));
  const fetching = drain(mirrored, seconds.toReversed(), roomWith(written).reverse(), rate);
  return written.map((eviction, index) => ({
    ...eviction,
    to: eviction.to - (eviction.returns ? fetching[index] : 0),
  }));
}
