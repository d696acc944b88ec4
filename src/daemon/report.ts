// What the daemon tells the command line and Prometheus.
import type { Tenant } from '../peer/tenant.js';
import type { ContextStatus, JobStatus, Status, Welcome } from '../protocol/control.js';
import { sum } from '../sum.js';
import { version } from '../version.js';
import type { Daemon } from './daemon.js';
import { emulatorVariables } from './emulation.js';

export function welcomeOf({ gpus, lender }: Daemon): Welcome {
  return {
    gpus: gpus.map((gpu) => ({ index: gpu.index, uuid: gpu.uuid, mayLend: lender.mayLend(gpu) })),
    emulator: emulatorVariables(process.env),
  };
}

function contextOf({ hello, peer, stats, leases, activity }: Tenant): ContextStatus {
  return {
    pid: peer.pid,
    gpu: hello.gpu,
    policy: hello.policy || 'full',
    weight: hello.weight,
    state: stats.state,
    busy: stats.busy,
    budgetBytes: stats.budgetBytes,
    hostLimitBytes: stats.hostLimitBytes,
    liveBytes: stats.liveBytes,
    peakBytes: stats.peakBytes,
    cardBytes: stats.cardBytes,
    hostBytes: stats.hostBytes,
    launches: stats.launches,
    faults: stats.faults,
    prefetches: stats.prefetches,
    stallNs: stats.stallNs,
    mappingCalls: stats.mappingCalls,
    bytes: stats.bytes,
    donorTraffic: stats.donorTraffic,
    planId: stats.planId,
    remadeBytes: stats.remadeBytes,
    reruns: stats.reruns,
    remakeNs: stats.remakeNs,
    idle: activity.isIdle(performance.now()),
    stallShare: activity.stallShare,
    thrashing: activity.thrashing,
    donors: hello.donors.map(({ gpu, loopbackBytes }, place) => ({
      gpu,
      loopback: loopbackBytes > 0,
      leaseBytes: leases[place],
      heldBytes: stats.donorBytes[place],
      failed: stats.failedDonors.includes(place),
    })),
  };
}

export function statusOf(daemon: Daemon): Status {
  const { lender } = daemon;
  daemon.refresh();
  const tenants = [...lender.tenants];
  const jobs = new Map<string, JobStatus>();
  for (const tenant of tenants) {
    const { job, command } = tenant.hello;
    const { uid } = tenant.peer;
    const key = `${tenant.user} ${job}`;
    const entry = jobs.get(key) ?? { job, command, uid, contexts: [] };
    Object.assign(entry, tenant.pod);
    entry.contexts.push(contextOf(tenant));
    jobs.set(key, entry);
  }
  return {
    socket: daemon.socket,
    pid: process.pid,
    version,
    driver: daemon.nvml.driver,
    emulated: emulatorVariables(process.env) !== undefined,
    cutOff: daemon.door.cutOff,
    gpus: daemon.gpus.map((gpu) => ({
      ...{ index: gpu.index, uuid: gpu.uuid, name: gpu.name, totalBytes: gpu.totalBytes },
      freeBytes: lender.surveyOf(gpu)?.freeBytes ?? 0,
      leasedBytes: sum(tenants, (tenant) => tenant.leaseOn(gpu)),
      lentBytes: sum(tenants, (tenant) => tenant.heldOn(gpu)),
      notLending: lender.whyNotLending(gpu),
      lost: !lender.surveyOf(gpu),
      drains: lender.drains[gpu.index],
      borrowers: daemon.borrowers[gpu.index].pids,
      strangers: daemon.borrowers[gpu.index].strangers,
      ...daemon.counts[gpu.index],
    })),
    jobs: [...jobs.values()],
  };
}
