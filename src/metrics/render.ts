// The daemon's status in Prometheus's text format.
import { Registry, type Gauge } from 'prom-client';
import { groupBy } from '../group-by.js';
import type { Status } from '../protocol/control.js';
import { printable } from '../text.js';
import { CONTEXT_METRICS, DAEMON_METRICS, GPU_METRICS, type Labels, type Metric } from './metrics.js';

interface Sample {
  sharedLabels: Labels;
  labels: Labels;
  value: number;
}

function areSame(labels: Labels, others: Labels): boolean {
  for (const name in labels) if (labels[name] !== others[name]) return false;
  return true;
}

/** Items with the same labels, such as two contexts of one process on one card, make one series. */
function register<T>(registry: Registry, metrics: Metric<T>[], items: T[], labelsOf: (item: T) => Labels): void {
  const groups = [...groupBy(items, (item) => JSON.stringify(labelsOf(item))).values()].map((group) => ({
    group,
    sharedLabels: labelsOf(group[0]),
  }));
  for (const { name, help, read, combine = (one: number, other: number) => one + other } of metrics) {
    const values: Sample[] = [];
    for (const { group, sharedLabels } of groups) {
      const first = values.length;
      for (const item of group) {
        for (const [labels, value] of read(item)) {
          let at = first;
          while (at < values.length && !areSame(labels, values[at].labels)) at++;
          values[at] = { sharedLabels, labels, value: at < values.length ? combine(values[at].value, value) : value };
        }
      }
    }
    // Finished values, as prom-client's histograms give them. Its gauges would hash and escape each job's labels anew
    // for every series, which is most of a scrape's time.
    const type = name.endsWith('_total') ? 'counter' : 'gauge';
    registry.registerMetric({ name, get: () => ({ name, help, type, values }) } as unknown as Gauge);
  }
}

export function renderMetrics(status: Status): Promise<string> {
  const registry = new Registry();
  register(registry, DAEMON_METRICS, [status], () => ({}));
  register(registry, GPU_METRICS, status.gpus, ({ uuid }) => ({ UUID: uuid }));
  const contexts = status.jobs.flatMap(({ job, uid, namespace, pod, contexts }) =>
    contexts.map((context) => ({ ...context, job, uid, namespace, pod })),
  );
  register(registry, CONTEXT_METRICS, contexts, ({ job, pid, gpu, namespace, pod }) => ({
    job_id: printable(job),
    pid: String(pid),
    UUID: gpu,
    ...(namespace && pod && { namespace, pod }),
  }));
  return registry.metrics();
}
