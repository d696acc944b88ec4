// Which card a new job should take.
import { sum } from '../sum.js';
import { whyNoPath, type Gpu } from './topology.js';

export interface Load {
  /** Jobs at work, jobs on their way, and processes that are not huvm's. */
  jobs: number;
  /** What a job of its own could have there, and what it can lend. */
  spareBytes: number;
  lendableBytes: number;
}

/** Borrowed memory costs copies, and may be taken back. */
const BORROWED_WORTH = 0.5;

/** Of the candidates with the fewest jobs, the one with the most memory in reach. `loads` has one for each GPU. */
export function chooseGpu(candidates: Gpu[], gpus: Gpu[], loads: Load[]): Gpu | undefined {
  const jobs = (card: Gpu): number => loads[card.index].jobs;
  const reach = (card: Gpu): number =>
    loads[card.index].spareBytes +
    BORROWED_WORTH * sum(gpus, (donor) => (whyNoPath(card, donor) ? 0 : loads[donor.index].lendableBytes));
  return candidates.toSorted((a, b) => jobs(a) - jobs(b) || reach(b) - reach(a)).at(0);
}
