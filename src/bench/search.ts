// Finds the smallest budget that is enough, by bisection. It takes more memory never to be slower.
import { UserError } from '../errors.js';

/** The budget that is found is at most this many times the largest that fell short. */
const PRECISION = 1.02;

interface Search<Run> {
  leastBytes: number;
  mostBytes: number;
  run(budgetBytes: number, onProgress: (share: number) => void): Promise<Run>;
  reaches(run: Run): boolean;
  onProgress?: (share: number) => void;
}

/** Gives that budget's run, or else the run on the largest budget. A smaller one on which the job fails falls short. */
export async function findLeastBudget<Run>(search: Search<Run>): Promise<Run> {
  let [short, enough] = [search.leastBytes, Math.floor(search.mostBytes)];
  const rounds = 1 + Math.ceil(Math.log2(Math.max(1, Math.log(enough / short) / Math.log(PRECISION))));
  let round = 0;
  const run = (budgetBytes: number): Promise<Run> =>
    search
      .run(budgetBytes, (share) => search.onProgress?.(Math.min(1, (round + share) / rounds)))
      .finally(() => round++);

  let best = await run(enough);
  if (!search.reaches(best)) return best;
  while (enough > PRECISION * short) {
    // A run takes longer the smaller its budget is, so the search does not leap down.
    const budgetBytes = Math.ceil(Math.max(Math.sqrt(short * enough), enough / 2));
    const tried = await run(budgetBytes).catch((error: unknown) => {
      if (!(error instanceof UserError)) throw error;
    });
    if (tried && search.reaches(tried)) [best, enough] = [tried, budgetBytes];
    else short = budgetBytes;
  }
  return best;
}
