// Weighted fair shares of some bytes: among users, then among each user's jobs, then among each job's contexts.
import { groupBy } from '../group-by.js';
import { sum } from '../sum.js';

export interface Vessel {
  level: number;
  top: number;
  /** A vessel of twice the weight fills to twice the level. 1 by default. */
  weight?: number;
}

/** Pours `bytes` into vessels, the lowest first, each up to its top. Returns what each one gets. */
export function pour(bytes: number, vessels: Vessel[]): number[] {
  // The surface widens where the line reaches a vessel's level, and narrows at its top.
  const edges = [];
  for (const { level, top, weight = 1 } of vessels) {
    if (level < top) edges.push({ at: level / weight, widens: weight }, { at: top / weight, widens: -weight });
  }
  edges.sort((a, b) => a.at - b.at);
  let [line, width, left] = [0, 0, bytes];
  for (const { at, widens } of edges) {
    const needed = (at - line) * width;
    if (needed > left) {
      line += left / width;
      break;
    }
    [line, width, left] = [at, width + widens, left - needed];
  }
  // Whole bytes, whatever division has done to the last digits.
  return vessels.map(({ level, top, weight = 1 }) =>
    Math.max(0, Math.floor(Math.min(line * weight, top) - level + 1e-3)),
  );
}

/** A user or a job. Members that name the same object are in the same group. */
export interface Group {
  weight: number;
  maxBytes: number;
}

/** A context. All members are equally deep in groups, and name the outermost first. */
export interface Member {
  groups: Group[];
}

/** Raises the members' levels towards their tops, until all add up to `bytes` or their groups are full. None falls. */
export function raise(bytes: number, members: Member[], levels: number[], tops: number[]): number[] {
  const raised = [...levels];
  type Branch = Vessel & { add: (bytes: number) => void };

  function branch(places: number[], depth: number, { weight, maxBytes }: Group): Branch {
    const parts = [...groupBy(places, (at) => members[at].groups.at(depth) ?? at)].map(([key, inside]): Branch =>
      typeof key === 'number'
        ? { level: levels[key], top: Math.min(tops[key], bytes), add: (more) => (raised[key] += more) }
        : branch(inside, depth + 1, key),
    );
    const top = sum(parts, (part) => Math.max(part.level, part.top));
    return {
      weight,
      level: sum(parts, ({ level }) => level),
      top: Math.min(maxBytes, top),
      add: (more) => pour(more, parts).forEach((share, at) => parts[at].add(share)),
    };
  }

  const all = branch([...members.keys()], 0, { weight: 1, maxBytes: bytes });
  all.add(Math.max(0, all.top - all.level));
  return raised;
}

/** What each member may have if all others keep what they use, of `bytes` in all: first come, first served. */
export function leftOver(bytes: number, members: Member[], used: number[]): number[] {
  const left = used.map(() => Infinity);
  /** A group counts against those around it for no more than its own limit, whatever it says that it uses. */
  function count(places: number[], depth: number, maxBytes: number): number {
    const parts = [...groupBy(places, (at) => members[at].groups.at(depth) ?? at)];
    const total = sum(parts, ([key, inside]) =>
      typeof key === 'number' ? used[key] : count(inside, depth + 1, key.maxBytes),
    );
    for (const at of places) left[at] = Math.min(left[at], maxBytes - total);
    return Math.min(total, maxBytes);
  }
  count([...members.keys()], 0, bytes);
  const limitOf = ({ groups }: Member): number => Math.min(bytes, ...groups.map(({ maxBytes }) => maxBytes));
  return members.map((member, at) => Math.max(0, Math.min(limitOf(member), used[at] + left[at])));
}
