// What the daemon tells the command line and Prometheus.
import type { Lender } from '../peer/lender.js';
import type { Tenant } from '../peer/tenant.js';
import type { ContextStatus, JobStatus, Status, Welcome } from '../protocol/control.js';
import { sum } from '../sum.js';
import { version } from '../version.js';
import { isAsleep } from '../wake.js';
import type { Daemon } from './daemon.js';
import { emulatorVariables } from './emulation.js';
import { verdictOf, whyNoPeers } from './situation.js';

export function welcomeOf({ gpus, lender }: Daemon): Welcome {
  return {
    gpus: gpus.map((gpu) => ({ index: gpu.index, uuid: gpu.uuid, mayLend: lender.mayLend(gpu) })),
    emulator: emulatorVariables(process.env),
  };
}

function contextOf(lender: Lender, tenant: Tenant): ContextStatus {
  const { hello, peer, stats, leases, activity, pace } = tenant;
  const idle = activity.isIdle(performance.now());
  const stopped = activity.isSilent(performance.now()) && isAsleep(peer.pid);
  const window = idle || stopped || tenant.isAway() ? undefined : pace.window;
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
    timedNs: stats.timedNs,
    inPlaceNs: stats.inPlaceNs,
    overheadNs: stats.overheadNs,
    inPlaceLaunchBytes: stats.inPlaceLaunchBytes,
    inPlaceBlockBytes: stats.inPlaceBlockBytes,
    fixedHostBytes: stats.fixedHostBytes,
    tensorsCut: stats.tensorsCut,
    idle,
    stopped,
    verdict: verdictOf(lender, tenant),
    stallShare: window ? window.lost.waiting + window.lost.inPlace : 0,
    thrashing: window !== undefined && pace.hasSettledSlow() && window.lost.waiting > 0.5 && window.mostlyFaults,
    noPeers: window && whyNoPeers(lender, tenant)?.reason,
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
    const context = contextOf(lender, tenant);
    const entry = jobs.get(key) ?? { job, command, uid, verdict: context.verdict, contexts: [] };
    if (context.verdict.speed < entry.verdict.speed) entry.verdict = context.verdict;
    Object.assign(entry, tenant.pod);
    entry.contexts.push(context);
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
