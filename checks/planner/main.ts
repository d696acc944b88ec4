// `npm run bench:planner -- [TRACE]`: what planning costs for a trace's step, and for one that is ten times as long.
import { execFileSync } from 'node:child_process';
import { findTrace } from '../../src/bench/traces.js';
import { roundToGrain } from '../../src/pager/pieces.js';
import { foldCycle } from '../../src/prefetch/cycle.js';
import { History } from '../../src/prefetch/history.js';
import { findPeriod } from '../../src/prefetch/period.js';
import { planStep } from '../../src/prefetch/planner.js';
import { formatSize, KiB, MiB, MIN_BLOCK_BYTES } from '../../src/sizes.js';
import { table } from '../../src/text.js';
import { readTrace } from '../../src/trace/read.js';
import { peakBytes, type Trace, type TraceEvent } from '../../src/trace/trace.js';

const FRAME_BYTES = 32 * MiB;
/** The kernel that ends a period. */
const END = 0;

/** Three periods of `steps` steps each, as a hook would report them. A launch of its own ends each period. */
function historyOf({ setup, repeat }: Trace, steps: number): History {
  const next = repeat.findIndex((event, index) => index > 0 && event.type === 'step');
  const step = repeat.slice(0, next < 0 ? undefined : next);
  const end: TraceEvent = { type: 'launch', stream: 0, names: [], kernel: 'end of period', microseconds: 1 };
  const period = [...Array.from({ length: steps }, () => step).flat(), end];
  const history = new History();
  const [ids, kernels] = [new Map<number, number>(), new Map([[end.kernel, END]])];
  let [lastId, serial, offset] = [0, 0, 0];
  for (const event of [...setup, end, ...period, ...period, ...period]) {
    if (event.type === 'alloc') {
      ids.set(event.id, ++lastId);
      history.add({ type: 'alloc', id: lastId, stream: 0, bytes: event.bytes, offset });
      // The hook starts each block where the last one ended.
      if (event.bytes >= MIN_BLOCK_BYTES) offset = (offset + roundToGrain(event.bytes)) % FRAME_BYTES;
    } else if (event.type === 'free') {
      history.add({ type: 'free', id: ids.get(event.id) ?? 0, stream: 0 });
    } else if (event.type === 'launch') {
      const kernel = kernels.get(event.kernel) ?? kernels.size;
      kernels.set(event.kernel, kernel);
      const [names, writes] = [event.names, event.writes ?? event.names].map((list) =>
        list.map((id) => ids.get(id) ?? 0).sort((a, b) => a - b),
      );
      const effects = { names, writes, repeatable: event.repeatable ?? false };
      history.add({ type: 'launch', serial, stream: 0, kernel, atNs: 0, faults: 0, waited: false, ...effects });
      history.add({ type: 'launchTime', serial: serial++, startNs: 0, durationNs: 1000 * event.microseconds });
    }
  }
  return history;
}

function measure(trace: Trace, steps: number): string[] {
  const history = historyOf(trace, steps);
  const frames = Math.floor(peakBytes(trace) / 1.5 / FRAME_BYTES);
  const resources = { frames, frameBytes: FRAME_BYTES, hostLimitBytes: Infinity, hostRate: 55e9, donors: [] };
  const [before, start] = [process.memoryUsage.rss(), performance.now()];
  // What it finds is one of the trace's steps, so the longer period is given by hand.
  const found = findPeriod(history.events);
  const bounds = history.events.flatMap((event, at) => (event.type === 'launch' && event.kernel === END ? [at] : []));
  const cycle = foldCycle(history, { bounds, typical: bounds.slice(1).map(() => true) });
  if (!found || !planStep(cycle, resources)) throw new Error('the trace gives no plan');
  const seconds = (performance.now() - start) / 1000;
  return [String(cycle.seconds.length), seconds.toFixed(2), formatSize(process.resourceUsage().maxRSS * KiB - before)];
}

const [name = 'llama', steps] = process.argv.slice(2);
if (steps) {
  console.log(JSON.stringify(measure(readTrace(findTrace(name)), Number(steps))));
} else {
  // A process each, for its own peak of memory.
  const run = (count: string): string[] =>
    JSON.parse(execFileSync(process.execPath, [import.meta.filename, name, count], { encoding: 'utf8' })) as string[];
  console.log(table([['launches', 'seconds', 'memory'], run('1'), run('10')]));
}
