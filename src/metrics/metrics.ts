// The metrics. Dashboards and alerts depend on these names and labels, so they never change.
import type { ContextStatus, GpuStatus } from '../protocol/control.js';
import { sum } from '../sum.js';

export type Labels = Record<string, string>;

/** A counter if its name ends in `_total`, else a gauge. */
export interface Metric<T> {
  name: string;
  help: string;
  read: (item: T) => [Labels, number][];
}

const single = <T>(name: string, help: string, value: (item: T) => number): Metric<T> => ({
  name,
  help,
  read: (item) => [[{}, value(item)]],
});

export const GPU_METRICS: Metric<GpuStatus>[] = [
  single('huvm_gpu_memory_bytes', "The GPU's memory.", (gpu) => gpu.totalBytes),
  single('huvm_gpu_free_bytes', 'Memory that no process holds.', (gpu) => gpu.freeBytes),
  single('huvm_gpu_lending', 'Whether the GPU lends now.', (gpu) => Number(!gpu.notLending)),
  single('huvm_gpu_leased_bytes', 'Memory that borrowers may hold on the GPU.', (gpu) => gpu.leasedBytes),
  single('huvm_gpu_lent_bytes', 'Memory that borrowers hold on the GPU, net of contexts.', (gpu) => gpu.lentBytes),
  single('huvm_gpu_reclaims_total', 'Leases on the GPU cut below what the borrower held.', (gpu) => gpu.reclaims),
  single('huvm_gpu_donor_failures_total', 'Times that a job dropped the GPU as a faulty donor.', (gpu) => gpu.failures),
];

export const CONTEXT_METRICS: Metric<ContextStatus>[] = [
  single('huvm_job_budget_bytes', 'Memory of its own card that the job may hold.', (job) => job.budgetBytes),
  single('huvm_job_allocated_bytes', 'Memory that the job has allocated and not freed.', (job) => job.liveBytes),
  single('huvm_job_planned', 'Whether the job has a plan in force.', (job) => Number(job.planId > 0)),
  single('huvm_job_launches_total', 'Kernels, copies and other calls that touch memory.', (job) => job.launches),
  single('huvm_job_faults_total', 'Blocks that a launch named while they were not on the card.', (job) => job.faults),
  single('huvm_job_mapping_calls_total', 'Driver calls that made or mapped memory.', (job) => job.mappingCalls),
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
    name: 'huvm_job_lease_bytes',
    help: 'Memory that the job may hold on a donor.',
    read: ({ donors }) => donors.filter((donor) => donor.leaseBytes > 0).map((d) => [{ donor: d.gpu }, d.leaseBytes]),
  },
];
