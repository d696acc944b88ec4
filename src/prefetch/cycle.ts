// Folds the periods that a job has run into one step that goes round, and that has room for any of them.
import { groupBy } from '../group-by.js';
import { roundToGrain } from '../pager/pieces.js';
import { type Block, bytesOverTime, modulo, type Span, type Step } from '../pager/step.js';
import type { Op } from '../protocol/plan.js';
import { MIN_BLOCK_BYTES } from '../sizes.js';
import { smallest, sum } from '../sum.js';
import type { History } from './history.js';
import type { Period } from './period.js';
import { mergePeriods, type SeenAllocation, type SeenUse, type Sightings } from './sightings.js';

export interface Cycle extends Step {
  /** As in a plan, but without moves. Their slots are indexes of blocks. */
  ops: Op[];
  anchorsBelow: number;
  /** For each block, its id if it outlives the step, else 0. */
  persistentIds: number[];
}

/** A block that outlives its step takes turns among several slots, so the plan covers that many periods. */
const MAX_TURNS = 4;
/** The most by which a slot exceeds the largest block that it has seen. */
const MAX_MARGIN = 1 / 4;

/** How a launch uses an allocation. */
interface Manner {
  written: boolean;
  /** It is a segment, and the launch uses only its lodgers. */
  isLodging: boolean;
}

/**
 * How often the launches use an allocation, by their places in the merged period. In a later period, places count on
 * from its end.
 */
type Uses = Map<number, Manner & { count: number }>;

/** Sums up the allocations that the periods make at one place of the merged period. */
interface Position {
  leastBytes: number;
  mostBytes: number;
  /** What its slot must hold. */
  bytes: number;
  isLodger: boolean;
  uses: Uses;
  /** The place by which they have all been freed, if any has. */
  dies?: number;
}

/**
 * The slot gets a margin, since the next size may be the largest yet. The fewer the sizes so far, and the more they
 * differ, the likelier that is.
 */
function positionOf(seen: readonly SeenAllocation[], places: number): Position {
  const sizes = seen.map(({ bytes }) => bytes);
  const [leastBytes, mostBytes] = [Math.min(...sizes), Math.max(...sizes)];
  const margin = Math.min(MAX_MARGIN * mostBytes, (2 * (mostBytes - leastBytes)) / seen.length);
  const ends = seen.flatMap(({ period, freedAfter }) =>
    freedAfter ? [(freedAfter.period - period) * places + freedAfter.place + 1] : [],
  );
  return {
    leastBytes,
    mostBytes,
    bytes: Math.ceil(mostBytes + margin),
    isLodger: seen[0].isLodger,
    uses: new Map(),
    dies: ends.length > 0 ? Math.max(...ends) : undefined,
  };
}

function findUses({ places, allocations, persistent }: Sightings) {
  const positions = places.map((seen) =>
    seen[0].type === 'alloc' ? positionOf(seen as SeenAllocation[], places.length) : undefined,
  );
  const lasting = new Map<number, Uses>();
  for (const seen of places) {
    for (const { launch, period, place } of seen[0].type === 'launch' ? (seen as SeenUse[]) : []) {
      for (const id of launch.names) {
        const made = allocations.get(id);
        if (persistent.has(id) && !lasting.has(id)) lasting.set(id, new Map());
        const uses = lasting.get(id) ?? (made && positions[made.place]?.uses);
        const at = place + (persistent.has(id) ? 0 : (period - (made?.period ?? 0)) * places.length);
        const use = uses?.get(at);
        // The hook learns what kernels write as it goes, so the latest period, which comes first, has the last word.
        if (use) use.count++;
        else
          uses?.set(at, {
            count: 1,
            written: launch.writes.includes(id),
            isLodging: launch.lodgings?.includes(id) ?? false,
          });
      }
    }
  }
  // Stale addresses, and periods that do not quite line up, show uses that are not there.
  const keepUsual = (uses: Uses, chances: number, end = Infinity): void => {
    for (const [at, { count }] of uses) {
      if (at >= end || 3 * count < Math.min(chances, places[at % places.length].length)) uses.delete(at);
    }
  };
  positions.forEach((position, place) => position && keepUsual(position.uses, places[place].length, position.dies));
  for (const uses of lasting.values()) keepUsual(uses, Infinity);
  return { positions, lasting };
}

/** For each segment, the places before which all periods have found it empty. */
function findEmptyings({ places }: Sightings): Map<number, number[]> {
  const emptyings = places.flatMap((seen, place) => {
    const lists = seen.map((sighting) => (sighting.type === 'launch' && sighting.launch.emptied) || []);
    return lists[0].filter((id) => lists.every((list) => list.includes(id))).map((id) => ({ id, place }));
  });
  return new Map([...groupBy(emptyings, ({ id }) => id)].map(([id, all]) => [id, all.map(({ place }) => place)]));
}

/** The time of a launch that names a block, and how it uses it. */
type TimedUse = readonly [number, Manner];

/** Cuts the uses of a segment, which go round, at the times when it is empty. */
function splitIntoLives(uses: TimedUse[], ends: number[], launches: number): { uses: TimedUse[]; dies: number }[] {
  if (ends.length === 0) return [{ uses, dies: Infinity }];
  const bounds = ends.toSorted((a, b) => a - b);
  const later = uses.map(([time, manner]): TimedUse => [time < bounds[0] ? time + launches : time, manner]);
  const lives = groupBy(later, ([time]) => bounds.find((end) => end > time) ?? bounds[0] + launches);
  return [...lives].map(([dies, ofLife]) => ({ uses: ofLife, dies }));
}

/** Bytes that are live between two places. */
type Life = Span & { bytes: number };

const livesOfPositions = (positions: readonly (Position | undefined)[]): Life[] =>
  positions.flatMap((position, place) =>
    position?.dies
      ? [{ from: place + 1, to: Math.min(position.dies, place + positions.length), bytes: position.bytes }]
      : [],
  );

function livesOfSegment(bytes: number, uses: TimedUse[], emptyings: number[], places: number): Life[] {
  const lives = splitIntoLives(uses, emptyings, places);
  return lives.map((life) => ({ from: smallest(life.uses.map(([place]) => place)) + 1, to: life.dies, bytes }));
}

/**
 * The last place before which least is live, where the step is to start. A new plan takes over there, with few blocks in
 * its way. And a block that is live there cannot be remade afterwards.
 */
function quietestPlace(lives: readonly Life[], places: number): number {
  const live = bytesOverTime(places, lives);
  return live.lastIndexOf(smallest(live));
}

const isPaged = (made?: { bytes: number; isLodger: boolean }): boolean =>
  made !== undefined && made.bytes >= MIN_BLOCK_BYTES && !made.isLodger;

export function foldCycle(history: History, period: Period): Cycle {
  const sightings = mergePeriods(history.events, period);
  const { places, periods, allocations } = sightings;
  const { positions, lasting } = findUses(sightings);
  const turnsAt = (place: number): number => Math.ceil(((positions[place]?.dies ?? Infinity) - place) / places.length);
  const isBlock = (place: number): boolean => isPaged(positions[place]);
  const turns = [...places.keys()].reduce(
    (most, place) => (isBlock(place) && turnsAt(place) <= MAX_TURNS ? Math.max(most, turnsAt(place)) : most),
    1,
  );

  const launchesBefore = [0];
  for (const [{ type }] of places) launchesBefore.push((launchesBefore.at(-1) ?? 0) + Number(type === 'launch'));
  const launches = launchesBefore[places.length];
  const emptyings = findEmptyings(sightings);
  const segmentLives = [...emptyings].flatMap(([id, ends]) =>
    livesOfSegment(allocations.get(id)?.bytes ?? 0, [...(lasting.get(id) ?? [])], ends, places.length),
  );
  const cut = quietestPlace([...livesOfPositions(positions), ...segmentLives], places.length);
  const timeOf = (place: number): number =>
    Math.floor(place / places.length) * launches + launchesBefore[place % places.length] - launchesBefore[cut];
  const blockOf = (bytes: number, uses: TimedUse[], dies: number): Block => {
    uses.sort(([a], [b]) => a - b);
    const laps = Math.floor((uses.at(0)?.[0] ?? 0) / (turns * launches)) * turns * launches;
    return {
      bytes: bytes >= MIN_BLOCK_BYTES ? roundToGrain(bytes) : bytes,
      uses: uses.map(([time]) => time - laps),
      writes: uses.flatMap(([time, { written }]) => (written ? [time - laps] : [])),
      hasLodgers: uses.some(([, { isLodging }]) => isLodging),
      dies: dies - laps,
    };
  };

  const anchorsBelow = [...lasting.keys()].reduce((most, id) => Math.max(most, id + 1), 0);
  const cycle: Required<Cycle> = {
    seconds: [],
    repeatable: [],
    lean: [],
    blocks: [],
    small: [],
    ops: [],
    anchorsBelow,
    persistentIds: [],
  };
  const addBlock = (block: Block, id: number): number => {
    cycle.persistentIds.push(id);
    return cycle.blocks.push(block) - 1;
  };
  for (let at = cut; at < cut + turns * places.length; at++) {
    const place = at % places.length;
    const [seen, position] = [places[place], positions[place]];
    const isOptional = seen.length < periods;
    if (position) {
      const uses = [...position.uses].map(([use, manner]) => [timeOf(use + at - place), manner] as const);
      const block = blockOf(position.bytes, uses, timeOf((position.dies ?? place) + at - place));
      if (!isBlock(place)) cycle.small.push(block);
      if (position.isLodger) continue;
      const slot = isBlock(place) && turnsAt(place) <= turns ? addBlock(block, 0) : undefined;
      cycle.ops.push({ type: 'alloc', leastBytes: position.leastBytes, bytes: position.mostBytes, isOptional, slot });
      continue;
    }
    const uses = seen as SeenUse[];
    const [{ kernel, anchor, launch }] = uses;
    cycle.ops.push({ type: 'launch', kernel, anchor, isOptional, moves: [] });
    // The slots are for the largest step. Launches that take each other's place share their time.
    const times = uses.map((use) => history.secondsOf(use.launch));
    cycle.seconds.push(isOptional ? sum(times, Number) / periods : Math.max(...times));
    cycle.repeatable.push(launch.repeatable);
    cycle.lean.push(launch.lean === true);
  }
  const inEachTurn = (place: number): number[] =>
    Array.from({ length: turns }, (_, turn) => modulo(timeOf(place), launches) + turn * launches);
  for (const [id, places] of lasting) {
    const { bytes = 0, offset = 0 } = allocations.get(id) ?? {};
    const uses = [...places].flatMap(([place, manner]) => inEachTurn(place).map((time) => [time, manner] as const));
    const lives = splitIntoLives(uses, emptyings.get(id)?.flatMap(inEachTurn) ?? [], turns * launches);
    const segment = lives.length > 1 ? cycle.blocks.length : undefined;
    for (const life of lives) {
      const block = { ...blockOf(bytes, life.uses, life.dies), offset, segment };
      if (isPaged(allocations.get(id))) addBlock(block, id);
      else cycle.small.push(block);
    }
  }
  return cycle;
}
