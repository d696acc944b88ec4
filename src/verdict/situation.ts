import type { Hello, Stats } from '../protocol/messages.js';
import type { Window } from './pace.js';

export interface Explanation {
  /** A clause that can follow "because". */
  reason: string;
  remedy?: string;
}

/** All that a verdict goes by. */
export interface Situation {
  hello: Hello;
  stats: Stats;
  window: Window;
  /** Of the card's link to the host, in each direction. */
  linkRate: number;
  /** The most that any job could have of the card, and the most that the operator lets this one have. */
  cardBytes: number;
  quotaBytes: number;
  /** The peaks of the job's other processes on the card, which share its budget. */
  siblingBytes: number;
  /** What others hold of the card. `pid` is the one that holds most, if the job's user may suspend it. */
  neighbours: { bytes: number; overdueBytes: number; pid?: number };
  /** Why it has no plan, and why no lease. Peers that the machine lacks have no remedy. */
  noPlan?: Explanation;
  noPeers?: Explanation;
}
