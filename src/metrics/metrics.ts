// The metrics. Dashboards and alerts depend on these names and labels, so they never change.
import type { ContextStatus, GpuStatus, Status } from '../protocol/control.js';
import { sum } from '../sum.js';

export type Labels = Record<string, string>;

/** A counter if its name ends in `_total`, else a gauge. */
export interface Metric<T> {
  name: string;
  help: string;
  read: (item: T) => [Labels, number][];
  /** How items with the same labels make one series. By default they add up. */
  combine?: (one: number, other: number) => number;
}

const single = <T>(name: string, help: string, value: (item: T) => number): Metric<T> => ({
  name,
  help,
  read: (item) => [[{}, value(item)]],
});

export const DAEMON_METRICS: Metric<Status>[] = [
  {
    name: 'huvm_build_info',
    help: "The daemon's version, and the driver's.",
    read: ({ version, driver }) => [[{ version, driver }, 1]],
  },
  single('huvm_jobs', 'Jobs that are using a GPU.', ({ jobs }) => jobs.length),
  single('huvm_clients_cut_off_total', 'Clients of the socket that broke a rule or a limit.', ({ cutOff }) => cutOff),
];

export const GPU_METRICS: Metric<GpuStatus>[] = [
  {
    name: 'huvm_gpu_info',
    help: "The GPU's index and name.",
    read: ({ index, name }) => [[{ gpu: String(index), name }, 1]],
  },
  single('huvm_gpu_memory_bytes', "The GPU's memory.", (gpu) => gpu.totalBytes),
  single('huvm_gpu_free_bytes', 'Memory that no process holds.', (gpu) => gpu.freeBytes),
  single('huvm_gpu_lending', 'Whether the GPU lends now.', (gpu) => Number(!gpu.notLending)),
  single('huvm_gpu_drained', 'Whether the GPU is drained.', (gpu) => Number(gpu.drains.length > 0)),
  single('huvm_gpu_leased_bytes', 'Memory that borrowers may hold on the GPU.', (gpu) => gpu.leasedBytes),
  single('huvm_gpu_lent_bytes', 'Memory that borrowers hold on the GPU, net of contexts.', (gpu) => gpu.lentBytes),
  single('huvm_gpu_reclaims_total', 'Leases on the GPU cut below what the borrower held.', (gpu) => gpu.reclaims),
  single(
    'huvm_gpu_reclaim_seconds_total',
    'Time that borrowers held more than their leases.',
    (gpu) => gpu.reclaimSeconds,
  ),
  single('huvm_gpu_overdue_bytes', 'Memory that borrowers have yet to give back.', (gpu) => gpu.overdueBytes),
  single('huvm_gpu_donor_failures_total', 'Times that a job dropped the GPU as a faulty donor.', (gpu) => gpu.failures),
];

/** Each link that has carried data, known by the GPU at its far end (NVLink) or whose link to the host it is (PCIe). */
function linkTraffic({ gpu, bytes, donors, donorTraffic }: ContextStatus): [Labels, number][] {
  const link = (kind: string, via: string, out: number, back: number): [Labels, number][] =>
    out + back > 0
      ? [
          [{ link: kind, via, direction: 'out' }, out],
          [{ link: kind, via, direction: 'in' }, back],
        ]
      : [];
  const own = (way: 'toHost' | 'fromHost'): number =>
    Math.max(0, bytes[way] - sum(donorTraffic, (traffic) => traffic[way]));
  return [
    ...link('pcie', gpu, own('toHost'), own('fromHost')),
    ...donorTraffic.flatMap(({ toDonor, fromDonor, toHost, fromHost }, at) => [
      ...link(donors[at].loopback ? 'loopback' : 'nvlink', donors[at].gpu, toDonor, fromDonor),
      ...link('pcie', donors[at].gpu, toHost, fromHost),
    ]),
  ];
}

/** A job that does no work has no speed, so that its last verdict raises no alert. */
const isWorking = ({ idle, stopped, state }: ContextStatus): boolean => !idle && !stopped && state !== 'suspended';

export const CONTEXT_METRICS: Metric<ContextStatus & { uid: number }>[] = [
  {
    name: 'huvm_job_info',
    help: "The job's user and policy.",
    read: ({ uid, policy }) => [[{ uid: String(uid), policy }, 1]],
  },
  {
    name: 'huvm_job_speed_ratio',
    help: 'The estimated share of native speed, while the job works.',
    read: (job) => (isWorking(job) ? [[{}, job.verdict.speed]] : []),
    combine: Math.min,
  },
  {
    name: 'huvm_job_verdict_info',
    help: 'The main cause of the speed that the job loses, and the best remedy.',
    read: (job) => (isWorking(job) ? [[{ cause: job.verdict.cause, remedy: job.verdict.remedy ?? '' }, 1]] : []),
    combine: Math.max,
  },
  single('huvm_job_budget_bytes', 'Memory of its own card that the job may hold.', (job) => job.budgetBytes),
  single('huvm_job_allocated_bytes', 'Memory that the job has allocated and not freed.', (job) => job.liveBytes),
  single('huvm_job_peak_bytes', 'The most that the job has had allocated at once.', (job) => job.peakBytes),
  single('huvm_job_host_limit_bytes', 'Host memory that the job may hold.', (job) => job.hostLimitBytes),
  single('huvm_job_suspended', 'Whether the job is suspended.', (job) => Number(job.state === 'suspended')),
  single('huvm_job_thrashing', 'Whether the job mostly waits, and mostly at faults.', (job) => Number(job.thrashing)),
  single('huvm_job_planned', 'Whether the job has a plan in force.', (job) => Number(job.planId > 0)),
  single('huvm_job_launches_total', 'Kernels, copies and other calls that touch memory.', (job) => job.launches),
  single('huvm_job_faults_total', 'Blocks that a launch named while they were not on the card.', (job) => job.faults),
  single(
    'huvm_job_prefetch_hits_total',
    'Blocks that were fetched before a launch named them.',
    (job) => job.prefetches,
  ),
  single(
    'huvm_job_stall_seconds_total',
    "Time that the job's streams waited for paging, sampled.",
    (job) => job.stallNs / 1e9,
  ),
  single(
    'huvm_job_in_place_seconds_total',
    'Time that launches lost by using host memory in place, estimated.',
    (job) => job.inPlaceNs / 1e9,
  ),
  single(
    'huvm_job_overhead_seconds_total',
    "The hook's work on the CPU that kept the GPU waiting, sampled.",
    (job) => job.overheadNs / 1e9,
  ),
  single(
    'huvm_job_timed_seconds_total',
    "The time on the GPU's clock that the job's sampled times are a part of.",
    (job) => job.timedNs / 1e9,
  ),
  single(
    'huvm_job_mapping_calls_total',
    'Driver calls that made, mapped, unmapped or released memory.',
    (job) => job.mappingCalls,
  ),
  single('huvm_job_remade_bytes_total', 'Dropped data that was made again.', (job) => job.remadeBytes),
  single('huvm_job_reruns_total', 'Launches that were run again to remake data.', (job) => job.reruns),
  single('huvm_job_remake_seconds_total', "The GPU's time for remaking, sampled.", (job) => job.remakeNs / 1e9),
  {
    name: 'huvm_job_held_bytes',
    help: 'Physical memory that the job holds, by tier.',
    read: ({ cardBytes, donors, hostBytes }) => [
      [{ tier: 'card' }, cardBytes],
      [{ tier: 'peer' }, sum(donors, ({ heldBytes }) => heldBytes)],
      [{ tier: 'host' }, hostBytes],
    ],
  },
  {
    name: 'huvm_job_moved_bytes_total',
    help: 'Data moved out to a tier, or in from it.',
    read: ({ bytes }) => [
      [{ tier: 'peer', direction: 'out' }, bytes.toPeer],
      [{ tier: 'peer', direction: 'in' }, bytes.fromPeer],
      [{ tier: 'host', direction: 'out' }, bytes.toHost],
      [{ tier: 'host', direction: 'in' }, bytes.fromHost],
    ],
  },
  {
    name: 'huvm_job_link_bytes_total',
    help: 'Data moved over each link, away from the card or towards it.',
    read: linkTraffic,
  },
  {
    name: 'huvm_job_lease_bytes',
    help: 'Memory that the job may hold on a donor.',
    read: ({ donors }) => donors.filter((donor) => donor.leaseBytes > 0).map((d) => [{ donor: d.gpu }, d.leaseBytes]),
  },
];
