// What the daemon does for the command line.
import { chooseGpu, type Load } from '../peer/placement.js';
import type { Gpu } from '../peer/topology.js';
import type { Answers, Request, Ruling } from '../protocol/control.js';
import type { Daemon } from './daemon.js';
import { statusOf, welcomeOf } from './report.js';
import { isMaster, type Credentials } from './trust.js';

function loadOf({ lender, processes }: Daemon, gpu: Gpu): Load {
  const working = lender.ownersOf(gpu).filter((owner) => !owner.activity.isIdle(performance.now()));
  const offer = lender.offerOf(gpu);
  return {
    jobs: working.length + processes.headingFor(gpu) + (lender.surveyOf(gpu)?.foreign ?? 0),
    spareBytes: lender.spareOn(gpu),
    lendableBytes: Math.min(offer.spareBytes, offer.maxBytes),
  };
}

function place(daemon: Daemon, { pid }: Credentials, uuids: string[]): Answers['place'] {
  const { gpus, lender } = daemon;
  daemon.refresh();
  const candidates = gpus.filter((gpu) => uuids.includes(gpu.uuid) && lender.surveyOf(gpu));
  const chosen = chooseGpu(
    candidates,
    gpus,
    gpus.map((gpu) => loadOf(daemon, gpu)),
  );
  daemon.processes.watch(pid, chosen);
  return { uuid: chosen?.uuid };
}

/** A user's own job goes before another's of the same name. */
function setSuspended(daemon: Daemon, asker: Credentials, id: string, suspended: boolean): Ruling {
  const tenants = [...daemon.lender.tenants];
  const named = tenants.filter(({ hello, pod }) => hello.job === id || (pod && `${pod.namespace}/${pod.pod}` === id));
  const found = named.length > 0 ? named : tenants.filter(({ peer }) => String(peer.pid) === id);
  const own = found.filter(({ user }) => user === asker.uid);
  const [first, ...others] = own.length > 0 ? own : found;
  const quoted = JSON.stringify(id);
  if (found.length === 0) return { error: `no job ${quoted} is using a GPU (see huvm status)` };
  if (own.length === 0 && !isMaster(asker.uid)) {
    daemon.log.warn({ job: first.hello.job, peer: asker }, "refused control of another user's job");
    return { error: `job ${quoted} is another user's` };
  }
  if (!others.every((other) => other.isOfSameJob(first)))
    return { error: `several users have a job ${quoted} (give a pid)` };

  const members = tenants.filter((other) => other.isOfSameJob(first));
  for (const tenant of members) {
    tenant.limits.suspended = suspended;
    tenant.activity.wake(performance.now());
  }
  daemon.log.info({ job: first.hello.job, peer: asker }, suspended ? 'suspending a job' : 'resuming a job');
  void daemon.rebalance();
  return { job: first.hello.job, uid: first.peer.uid, pids: members.map(({ peer }) => peer.pid) };
}

export function answer(daemon: Daemon, asker: Credentials, request: Request, about: string): Answers[Request] {
  switch (request) {
    case 'join':
      daemon.processes.watch(asker.pid);
      return welcomeOf(daemon);
    case 'status':
      return statusOf(daemon);
    case 'place':
      return place(daemon, asker, about.split(','));
    case 'suspend':
    case 'resume':
      return setSuspended(daemon, asker, about, request === 'suspend');
  }
}
