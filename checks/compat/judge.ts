// Holds a case's run under huvm against its native runs.
import type { Outcome } from '../../src/bench/testbed.js';
import { MiB } from '../../src/sizes.js';
import { atLeast, atMost, failed, type Finding, holds } from '../support/findings.js';
import { budgetOf, type Case } from './cases.js';
import { bestStepMs, missingFor, type Result, resultsOf, testsOf } from './output.js';
import type { PagedRun } from './runner.js';

export interface Judgement {
  /** What to say if all findings are good. */
  verdict: string;
  findings: Finding[];
}

/** Two runs are one sample of the noise, so huvm may be this many times as far off, or a few roundings of a float. */
const NOISE = { margin: 10, floor: 1e-6 };
/** Native runs that are further apart than this would let any result pass. */
const MAX_NATIVE_DISTANCE = 1e-3;
const MIN_OVERSUBSCRIPTION = 1.25;
/** For the context, its kernels and its graphs. A PyTorch job's take about 770 MiB. */
const DRIVER_BYTES = 1024 * MiB;
const MIN_TESTS = 10;

const identical = (a: Result[], b: Result[]): boolean => a.every(({ checksum }, at) => checksum === b[at].checksum);

const distance = (a: Result[], b: Result[]): number =>
  Math.max(...a.map(({ value }, at) => Math.abs(value - b[at].value) / (Math.abs(value) || 1)));

function compareResults(paged: Outcome, natives: Outcome[]): Judgement {
  const [own, first, second] = [paged, ...natives].map(resultsOf);
  const whole = first.length > 0 && [own, second].every(({ length }) => length === first.length);
  if (!whole || !first.every(({ value }) => isFinite(value))) {
    return { verdict: '', findings: [failed('results are missing, or are not finite natively')] };
  }
  if (identical(first, second)) {
    return { verdict: 'bit-identical', findings: [holds('bit-identical, as native runs are', identical(first, own))] };
  }
  const [noise, off] = [distance(first, second), distance(first, own)];
  return {
    verdict: `within ${off.toExponential(0)}; native runs ${noise.toExponential(0)}`,
    findings: [
      atMost('relative distance between native runs', noise, MAX_NATIVE_DISTANCE),
      atMost('relative distance from native', off, Math.max(NOISE.margin * noise, NOISE.floor)),
    ],
  };
}

/** A set stops when its time is up, so the tests that count are those which all runs got to. */
function compareTests(paged: Outcome, natives: Outcome[]): Judgement {
  const [own, first, second] = [paged, ...natives].map(testsOf);
  const names = [...own.keys()].filter((name) => first.has(name) && first.get(name) === second.get(name));
  const passing = names.filter((name) => first.get(name)?.startsWith('passed')).length;
  const differing = names.filter((name) => own.get(name) !== first.get(name));
  return {
    verdict: `${names.length} tests, of which ${passing} pass natively; ${differing.length} outcomes differ`,
    findings: [
      atLeast('tests that pass natively', passing, MIN_TESTS),
      atMost(`outcomes of ${names.length} that differ (${differing.join(', ')})`, differing.length, 0),
    ],
  };
}

function paging(row: Case, { counters, cardBytes = 0 }: PagedRun): Finding[] {
  if (row.anyPaging) return [];
  const budget = budgetOf(row);
  const findings = [
    atLeast('peak / budget', counters.peakBytes / budget, MIN_OVERSUBSCRIPTION),
    row.inPlace
      ? atLeast('MiB held on the host', counters.hostBytes / MiB, 1)
      : atLeast('MiB evicted', counters.evictedBytes / MiB, 1),
    ...(row.remakes ? [atLeast('MiB remade', counters.remadeBytes / MiB, 1)] : []),
  ];
  if (!row.alone) return findings;
  return [...findings, atMost('MiB on the card, by NVML', cardBytes / MiB || NaN, (budget + DRIVER_BYTES) / MiB)];
}

function stopped(kernel: string, { failure = 'ended well', stderr }: Outcome): Judgement {
  return {
    verdict: 'stopped, with the name of the kernel',
    findings: [
      holds(`status 70 (it ${failure})`, /^exited with status 70\b/.test(failure)),
      holds(`huvm names ${kernel}`, new RegExp(`^huvm.*${kernel}`, 'm').test(stderr)),
    ],
  };
}

/** Only huvm's lines after the job's own last line count, since it may have given the same advice at the start. */
function endsWithAdvice(advice: string, { stderr }: Outcome): boolean {
  const lines = stderr.trim().split('\n');
  return lines.slice(1 + lines.findLastIndex((line) => !line.startsWith('huvm'))).some((line) => line.includes(advice));
}

export function judge(row: Case, paged: PagedRun, natives: Outcome[]): Judgement {
  if (row.stopsAt) return stopped(row.stopsAt, paged);
  const missing = missingFor(natives[0]);
  if (missing) return { verdict: '', findings: [failed(`not run: ${missing} is not installed`)] };
  const broken = natives.find(({ failure }) => failure);
  if (broken) return { verdict: '', findings: [failed(`natively it ${broken.failure}`)] };
  if (paged.failure && row.orAdvises && endsWithAdvice(row.orAdvises, paged)) {
    return { verdict: `fails, and huvm names \`${row.orAdvises}\``, findings: [] };
  }
  if (paged.failure) return { verdict: '', findings: [failed(`under huvm it ${paged.failure}`)] };
  const { verdict, findings } = (row.suite ? compareTests : compareResults)(paged, natives);
  const speed = row.maxStepMs ? [atMost('ms a step', bestStepMs(paged) ?? NaN, row.maxStepMs)] : [];
  return { verdict, findings: [...findings, ...paging(row, paged), ...speed] };
}
