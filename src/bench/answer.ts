// What a report comes to, in a sentence.
import { groupBy } from '../group-by.js';
import { POLICIES } from '../protocol/policy.js';
import { formatFlagSize, formatSize } from '../sizes.js';
import { ratioText, type Report, type Result, speedText } from './results.js';

const speedOf = ({ nativeMs, stepMs }: Result): number => nativeMs / stepMs;

/** The results of the best policy that was run: for each workload and budget, the fastest of its variants. */
function bestOf(results: Result[]): Result[] {
  const policy = POLICIES.findLast((name) => results.some((result) => result.policy === name));
  const own = results.filter((result) => result.policy === policy);
  const groups = groupBy(own, ({ workload, targetSpeed, budgetBytes }) => `${targetSpeed ?? budgetBytes} ${workload}`);
  const rank = (result: Result): number => (result.targetSpeed === undefined ? result.stepMs : result.budgetBytes);
  return [...groups.values()].map((group) => group.toSorted((a, b) => rank(a) - rank(b))[0]);
}

/** "90%", or "60% to 90%". */
function range(results: Result[], by: (result: Result) => number, text: (result: Result) => string): string {
  const sorted = results.toSorted((a, b) => by(a) - by(b));
  return [...new Set([sorted[0], sorted[sorted.length - 1]].map(text))].join(' to ');
}

const speeds = (results: Result[]): string => range(results, speedOf, speedText);
const sizes = (results: Result[], field: 'budgetBytes' | 'peakBytes'): string =>
  range(
    results,
    (result) => result[field],
    (result) => formatSize(result[field]),
  );
const ratios = (results: Result[]): string =>
  range(
    results,
    (result) => result.oversubscription,
    (result) => ratioText(result.oversubscription),
  );

/** Rounded up, and as the flag takes them, since somebody will copy them. */
const needs = (results: Result[]): string =>
  range(
    results,
    (result) => result.budgetBytes,
    (result) => formatFlagSize(result.budgetBytes),
  );

export function answerOf({ results, hostAlone = [], clock }: Report): string {
  if (results.some(({ verified }) => verified === false))
    return 'A run found wrong data, so these figures cannot be trusted.';
  const [best, alone] = [bestOf(results), bestOf(hostAlone)];
  if (best.length === 0) return 'No run under huvm gave figures.';
  const [{ workload, targetSpeed, policy }] = best;
  const count = new Set(best.map((result) => result.workload)).size;
  const who = (verb: string): string => (count === 1 ? `${workload} ${verb}s` : `the ${count} jobs ${verb}`);
  const where = `${clock === 'gpu' ? 'On the real card' : 'On the emulated machine'}${policy === 'full' ? '' : `, under the policy ${policy}`}`;
  const compare = (text: (results: Result[]) => string): string =>
    alone.length > 0 ? ` with peers, and ${text(alone)} with the host alone` : '';
  const peak = `a peak of ${sizes(best, 'peakBytes')}`;
  if (targetSpeed !== undefined) {
    return `${where}, ${who('need')} --gpu-memory ${needs(best)}${compare(needs)}, to run at ${targetSpeed}% of native speed with ${peak}.`;
  }
  const pressure =
    count === 1 ? `on a budget of ${sizes(best, 'budgetBytes')} for ${peak}` : `at ${ratios(best)} oversubscription`;
  return `${where}, ${who('run')} at ${speeds(best)} of native speed${compare(speeds)}, ${pressure}.`;
}
