// Folds the periods that a job has run into one step that goes round.
import { roundToGrain } from '../pager/pieces.js';
import { type Block, modulo, type Step } from '../pager/step.js';
import type { Op } from '../protocol/plan.js';
import type { AllocRecord } from '../protocol/records.js';
import { MIN_BLOCK_BYTES } from '../sizes.js';
import { sum } from '../sum.js';
import type { History, SeenEvent } from './history.js';
import { type Period, quietestEvent } from './period.js';

export interface Cycle extends Step {
  /** As in a plan, but without moves. Slot `i` is block `i`. */
  ops: Op[];
  anchorsBelow: number;
  /** For each block, its id if it outlives the step, else 0. */
  persistentIds: number[];
}

/** A block that outlives its step takes turns among several slots, so the plan covers that many periods. */
const MAX_TURNS = 4;
const NAMED_PERIODS = 6;

/** For each time at which a launch names an allocation, whether it writes to it. */
type Uses = Map<number, boolean>;

/** One allocation of the period. Times count launches from the start of the period in which it is made. */
interface Position {
  bytes: number;
  born: number;
  uses: Uses;
  dies?: number;
  /** How many allocations it sees made, its own included. */
  lifetime?: number;
}

interface Allocation {
  bytes: number;
  offset: number;
  /** How many came before it. */
  ordinal: number;
  live: boolean;
}

function numberAllocations(events: readonly SeenEvent[]): Map<number, Allocation> {
  const allocations = new Map<number, Allocation>();
  for (const event of events) {
    if (event.type === 'alloc')
      allocations.set(event.id, { bytes: event.bytes, offset: event.offset, ordinal: allocations.size, live: true });
    const freed = event.type === 'free' ? allocations.get(event.id) : undefined;
    if (freed) freed.live = false;
  }
  return allocations;
}

const allocsOf = (events: readonly SeenEvent[]): AllocRecord[] => events.filter((event) => event.type === 'alloc');

/** What the periods have in common: the model period's allocations, and the blocks that outlive them all. */
function observe(events: readonly SeenEvent[], { bounds, exact }: Period) {
  const allocations = numberAllocations(events);
  const periods = bounds
    .slice(1)
    .map((to, index) => ({ from: bounds[index], to, events: events.slice(bounds[index], to) }));
  const made = periods.map((period) => allocsOf(period.events));
  const count = made[0].length;
  const firstOrdinal = allocsOf(events.slice(0, bounds[0])).length;
  // Where sizes change, the plan is made for the largest, and its slots hold all the others.
  const totals = made.map((allocs) => sum(allocs, ({ bytes }) => bytes));
  const model = totals.lastIndexOf(totals.reduce((most, total) => Math.max(most, total)));
  const positions = made[model].map((_, index): Position => {
    return { bytes: made.reduce((most, allocs) => Math.max(most, allocs[index].bytes), 0), born: 0, uses: new Map() };
  });
  const launches = periods[model].events.filter((event) => event.type === 'launch').length;

  /** The position of an allocation, and how far the present period's times are ahead of its own. */
  const locate = (id: number, period: number): { position?: Position; ahead: number } => {
    const ordinal = (allocations.get(id)?.ordinal ?? NaN) - firstOrdinal;
    return { position: positions[modulo(ordinal, count)], ahead: (period - Math.floor(ordinal / count)) * launches };
  };
  let [at, seen] = [0, firstOrdinal + model * count];
  for (const event of periods[model].events) {
    if (event.type === 'launch') {
      at++;
      continue;
    }
    const { position, ahead } = locate(event.id, model);
    const ordinal = allocations.get(event.id)?.ordinal ?? 0;
    if (position && event.type === 'free') Object.assign(position, { dies: at + ahead, lifetime: seen - ordinal });
    if (position && event.type === 'alloc') position.born = at;
    if (event.type === 'alloc') seen++;
  }

  const isPersistent = (id: number): boolean => {
    const { live = false, ordinal = 0 } = allocations.get(id) ?? {};
    return live && ordinal < firstOrdinal && ordinal + (locate(id, 0).position?.lifetime ?? 0) < allocations.size;
  };
  const persistent = new Map<number, Uses>();
  let anchorsBelow = 0;
  // Stale addresses make what a launch names vary a little, so several periods count where they line up.
  for (const period of exact ? [...periods.keys()].slice(-NAMED_PERIODS) : [model]) {
    periods[period].events
      .filter((event) => event.type === 'launch')
      .forEach(({ names, writes }, time) => {
        // The hook learns what kernels write as it goes, so the model period, which comes last, has the last word.
        const written = new Set(period === model ? writes : []);
        for (const id of names) {
          if (isPersistent(id)) {
            persistent.set(id, (persistent.get(id) ?? new Map<number, boolean>()).set(time, written.has(id)));
            anchorsBelow = Math.max(anchorsBelow, id + 1);
            continue;
          }
          const { position, ahead } = locate(id, period);
          if (position && time + ahead < (position.dies ?? 0)) position.uses.set(time + ahead, written.has(id));
        }
      });
  }
  return { allocations, model: periods[model], positions, persistent, launches, anchorsBelow };
}

/** Nothing, if the period launches nothing. */
export function foldCycle(history: History, period: Period): Cycle | undefined {
  const { allocations, model, positions, persistent, launches, anchorsBelow } = observe(history.events, period);
  if (launches === 0) return undefined;
  const turnsOf = ({ bytes, lifetime = Infinity }: Position): number =>
    bytes >= MIN_BLOCK_BYTES ? Math.ceil(lifetime / positions.length) : Infinity;
  const turns = positions
    .map(turnsOf)
    .reduce((most, needed) => (needed <= MAX_TURNS ? Math.max(most, needed) : most), 1);

  // The step starts where least is live, so that a new plan takes over with few blocks in its way.
  const cut = quietestEvent(history.events, model.from, model.to) - model.from;
  const before = model.events.slice(0, cut);
  const cycle: Required<Cycle> = {
    seconds: [],
    repeatable: [],
    blocks: [],
    small: [],
    ops: [],
    anchorsBelow,
    persistentIds: [],
  };
  const blockOf = (bytes: number, uses: (readonly [number, boolean])[], dies: number): Block => {
    uses.sort(([a], [b]) => a - b);
    const laps = Math.floor((uses.at(0)?.[0] ?? 0) / (turns * launches)) * turns * launches;
    return {
      bytes: bytes >= MIN_BLOCK_BYTES ? roundToGrain(bytes) : bytes,
      uses: uses.map(([time]) => time - laps),
      writes: uses.flatMap(([time, written]) => (written ? [time - laps] : [])),
      dies: dies - laps,
    };
  };
  const addBlock = (block: Block, id: number): number => {
    cycle.persistentIds.push(id);
    return cycle.blocks.push(block) - 1;
  };

  let nth = allocsOf(before).length;
  for (let turn = 0; turn < turns; turn++) {
    for (const event of [...model.events.slice(cut), ...before]) {
      if (event.type === 'launch') {
        const anchor = (event.names.at(0) ?? anchorsBelow) < anchorsBelow ? event.names[0] : 0;
        cycle.ops.push({ type: 'launch', kernel: event.kernel, anchor, moves: [] });
        cycle.seconds.push(history.secondsOf(event));
        cycle.repeatable.push(event.repeatable);
      } else if (event.type === 'alloc') {
        const position = positions[nth++ % positions.length];
        const shift = cycle.seconds.length - position.born;
        const uses = [...position.uses].map(([time, written]) => [time + shift, written] as const);
        const block = blockOf(position.bytes, uses, (position.dies ?? 0) + shift);
        if (position.bytes < MIN_BLOCK_BYTES) cycle.small.push(block);
        cycle.ops.push({
          type: 'alloc',
          bytes: event.bytes,
          slot: turnsOf(position) <= turns ? addBlock(block, 0) : undefined,
        });
      }
    }
  }
  const shift = launches - before.filter((event) => event.type === 'launch').length;
  for (const [id, times] of persistent) {
    const { bytes = 0, offset = 0 } = allocations.get(id) ?? {};
    const uses = Array.from({ length: turns }, (_, turn) =>
      [...times].map(([time, written]) => [((time + shift) % launches) + turn * launches, written] as const),
    );
    const block = { ...blockOf(bytes, uses.flat(), Infinity), offset };
    if (bytes >= MIN_BLOCK_BYTES) addBlock(block, id);
    else cycle.small.push(block);
  }
  return cycle;
}
