import type { Resources } from '../pager/resources.js';
import type { Op, Plan } from '../protocol/plan.js';
import type { HookRecord } from '../protocol/records.js';
import { sum } from '../sum.js';
import { type Cycle, foldCycle } from './cycle.js';
import { History } from './history.js';
import { findPeriod, type Period } from './period.js';
import { type Layout, planStep } from './planner.js';

/** Each field is there only when there is something new to tell the hook. */
export interface Advice {
  plan?: Plan;
  timing?: boolean;
}

/** The latest attempt at a plan. */
interface Attempt {
  id: number;
  /** The same for the same step, wherever it is cut, and higher for one with larger blocks. */
  signature: number;
  exact: boolean;
  resources: Resources;
  layout?: Layout;
  /** When it was made, and the length of its period, in events. */
  at: number;
  events: number;
  /** How many attempts in a row were for this step. */
  tries: number;
}

/** For each move of a plan. Stale addresses cause a few faults in every step, each time others, and no plan can help. */
const HARMLESS_FAULTS = 0.03;
const MIN_EVENTS_BETWEEN_LOOKS = 256;
/** Timing costs a few percent, so it ends once the step is planned exactly, and in any case after this many events. */
const TIMED_EVENTS = { atFirst: 400_000, afterAttempt: 60_000 };

function toPlan(id: number, cycle: Cycle, { placements, moves, choice }: Layout): Plan {
  let launch = -1;
  return {
    id,
    anchorsBelow: cycle.anchorsBelow,
    slots: (choice?.step ?? cycle).blocks.map(({ bytes }, index) => ({
      persistentId: cycle.persistentIds.at(index) ?? 0,
      bytes,
      hasRecipe: choice?.withRecipe.has(index),
      ...placements[index],
    })),
    ops: cycle.ops.map((op): Op => {
      if (op.type !== 'launch') return op;
      launch++;
      const [time, errands] = [choice?.times[launch] ?? launch, choice?.errands[launch]];
      const rerunMoves = moves.slice(time - (errands?.reruns ?? 0), time);
      return { ...op, errands: errands && { ...errands, rerunMoves }, moves: moves[time] };
    }),
  };
}

const signatureOf = ({ ops, blocks }: Cycle): number => ops.length + sum(blocks, ({ bytes }) => bytes);

/** Whether a plan made with `old` is worse than one made now would be. Leases change often, and seldom matter. */
function isOutdated({ resources: old, layout }: Attempt, now: Resources): boolean {
  if (!layout) return now.frames > old.frames;
  const lanes = ({ donors }: Resources): number =>
    donors.filter(({ hostRate, leaseBytes }) => hostRate * leaseBytes > 0).length;
  const leased = ({ donors }: Resources): number => sum(donors, ({ leaseBytes }) => leaseBytes);
  const { donorBytes, usesHost } = layout.tiers;
  return (
    now.frames < layout.frames ||
    now.frames > 1.02 * old.frames + 2 ||
    now.donors.some(({ leaseBytes }, donor) => leaseBytes < donorBytes[donor]) ||
    (usesHost && (leased(now) > 1.25 * leased(old) || lanes(now) !== lanes(old)))
  );
}

/** Watches one context, and decides when it needs a new plan. A plan costs the job up to a second to take on. */
export class Advisor {
  private readonly history = new History();
  private attempt?: Attempt;
  private lookedAt = 0;
  private timing = true;

  /** Whether it has found the step, and no way to lay it out. */
  get isStuck(): boolean {
    return this.attempt !== undefined && this.attempt.layout === undefined;
  }

  limitHistory(bytes: number): void {
    this.history.limit(bytes);
  }

  observe(records: Iterable<HookRecord>): void {
    for (const record of records) this.history.add(record);
  }

  advise(resources: Resources): Advice {
    const { count, events } = this.history;
    // A job may be following a former daemon's plan, and nobody knows what budget and leases that was made for.
    const outdated = this.attempt ? isOutdated(this.attempt, resources) : this.history.lastCopy >= this.lookedAt;
    // A look takes time in proportion to the history, and is less urgent once there is a plan.
    const pause = events.length / (this.attempt && !outdated ? 8 : 32);
    if (count - this.lookedAt < Math.max(MIN_EVENTS_BETWEEN_LOOKS, pause)) return {};
    const troubled = this.history.lastRough >= this.lookedAt;
    this.lookedAt = count;
    const period = troubled || outdated || this.attempt?.exact === false ? findPeriod(events) : undefined;
    const plan = period && this.reconsider(period, resources, outdated);

    const timedUntil = this.attempt ? this.attempt.at + TIMED_EVENTS.afterAttempt : TIMED_EVENTS.atFirst;
    const timing = (this.attempt?.exact !== true || (troubled && !period)) && count < timedUntil;
    const advice = { ...(plan && { plan }), ...(timing !== this.timing && { timing }) };
    this.timing = timing;
    return advice;
  }

  private reconsider(period: Period, resources: Resources, outdated: boolean): Plan | undefined {
    const { attempt, history } = this;
    const [from, to] = period.bounds.slice(-2);
    const launches = history.events.slice(from, to).filter((event) => event.type === 'launch');
    const harmless = HARMLESS_FAULTS * sum(attempt?.layout?.moves ?? [], (moves) => moves.length);
    const rough = launches.some(({ mapped }) => mapped) || sum(launches, ({ faults }) => faults) > harmless;
    const improves = attempt !== undefined && period.exact && !attempt.exact;
    const wanted = rough || outdated || improves;
    // Where sizes change, an earlier period may have outgrown the plan's slots.
    if (!wanted && attempt?.exact !== false) return undefined;
    // A plan takes over within a period, and the period after that is always rough. It is judged by a later one.
    const since =
      history.adopted.id === attempt?.id ? history.adopted.at : (attempt?.at ?? 0) + 2 * (attempt?.events ?? 0);
    const periodsSince = attempt ? (history.count - since) / attempt.events : Infinity;
    if (!outdated && !improves && periodsSince < 2.25) return undefined;

    const cycle = foldCycle(history, period);
    if (!cycle) return undefined;
    const signature = signatureOf(cycle);
    if (!wanted && signature <= (attempt?.signature ?? 0)) return undefined;
    const tries = attempt?.signature === signature && !outdated ? attempt.tries : 0;
    // A second look at the same step finds the stale addresses that its first plan brought about. More seldom help.
    if (periodsSince < 8 ** (tries - 1)) return undefined;

    const layout = planStep(cycle, { ...resources, hostRate: history.hostRate() ?? resources.hostRate });
    const id = (attempt?.id ?? 0) + 1;
    this.attempt = {
      id,
      signature,
      exact: period.exact,
      resources,
      layout,
      at: history.count,
      events: to - from,
      tries: tries + 1,
    };
    return layout && toPlan(id, cycle, layout);
  }
}
