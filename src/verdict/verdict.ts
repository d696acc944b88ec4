// The one place that says what huvm costs a job, why, and what to change.
import type { Cause, Verdict } from '../protocol/control.js';
import { formatFlagSize, formatSize, roomFor } from '../sizes.js';
import type { Explanation, Situation } from './situation.js';

type Finding = Explanation & { cause: Cause };

/** Above this there is nothing to explain. */
const GOOD_SPEED = 0.95;
/** A step cannot keep both directions of a link busy throughout, so this much of one direction's rate is full. */
const FULL_LINK = 2 / 3;

/** Memory that the job maps itself leaves so many frames of the budget to the pager. */
const PAGER_FRAMES = 8;

const percent = (share: number): string => `${Math.round(100 * share)}%`;
const rate = (bytesPerSecond: number): string => `${Number((bytesPerSecond / 1e9).toPrecision(2))} GB/s`;

/** How to get a budget that holds `bytes`, which `what` names. Undefined if the card has no room for that. */
function budgetRemedy(situation: Situation, bytes: number, what: string): string | undefined {
  const { hello, cardBytes, quotaBytes, siblingBytes } = situation;
  const wanted = roomFor(bytes + siblingBytes, hello.frameBytes);
  if (wanted > cardBytes) return undefined;
  if (wanted > quotaBytes) return `the operator's limit is ${formatSize(quotaBytes)}; ask for ${formatSize(wanted)}`;
  const isHeldBack = hello.gpuMemoryBytes > 0 && hello.gpuMemoryBytes < wanted;
  return isHeldBack ? `--gpu-memory ${formatFlagSize(wanted)} would hold ${what}` : undefined;
}

function memoryRemedy(situation: Situation, extraBytes = 0): string {
  const { hello, stats, cardBytes, quotaBytes } = situation;
  const forAll = budgetRemedy(situation, stats.peakBytes + extraBytes, 'all of it');
  if (forAll) return forAll;
  const mostBytes = Math.min(cardBytes, quotaBytes);
  if (roomFor(hello.gpuMemoryBytes || Infinity, hello.frameBytes) < mostBytes && stats.budgetBytes < stats.peakBytes) {
    return `without --gpu-memory it could have up to ${formatSize(mostBytes)}`;
  }
  return 'use a smaller batch, or a larger card';
}

/** They are to blame if, without them, half of what the job lacks would be back. */
function neighbour({ hello, stats, cardBytes, quotaBytes, siblingBytes, neighbours }: Situation): Finding | undefined {
  const hasBytes = Math.max(0, stats.budgetBytes - neighbours.overdueBytes);
  const aloneBytes = Math.min(hello.gpuMemoryBytes || Infinity, cardBytes, quotaBytes) - siblingBytes;
  const lackedBytes = stats.peakBytes - hasBytes;
  if (lackedBytes <= 0 || Math.min(neighbours.bytes, aloneBytes - hasBytes) < lackedBytes / 2) return undefined;
  const left = `${formatSize(hasBytes)} for a peak of ${formatSize(stats.peakBytes)}`;
  const suspend = neighbours.pid === undefined ? 'wait for the neighbour to end' : `huvm suspend ${neighbours.pid}`;
  return {
    cause: 'neighbour',
    reason: `a neighbour holds ${formatSize(neighbours.bytes)} of the card, which leaves it ${left}`,
    remedy: `start it on another card with --gpu auto, or ${suspend}`,
  };
}

function inPlace(situation: Situation): Explanation {
  const { hello, stats } = situation;
  if (stats.fixedHostBytes > 0) {
    return {
      reason: `${formatSize(stats.fixedHostBytes)} that the job maps itself cannot be paged, so it is used over PCIe`,
      remedy: `in PyTorch, turn expandable_segments off; otherwise ${memoryRemedy(situation, PAGER_FRAMES * hello.frameBytes)}`,
    };
  }
  if (hello.inPlace) {
    return {
      reason: '--mode in-place moves nothing, so the overflow is used over PCIe',
      remedy: 'leave that flag out, if the job passes --mode check',
    };
  }
  const { budgetBytes, inPlaceBlockBytes: blockBytes, inPlaceLaunchBytes: launchBytes } = stats;
  const budget = `the budget of ${formatSize(budgetBytes)}`;
  // Small allocations have frames of their own.
  const wantedBytes = launchBytes + Math.max(0, budgetBytes - stats.frames * hello.frameBytes);
  if (roomFor(wantedBytes, hello.frameBytes) <= budgetBytes) {
    return {
      reason: 'its blocks could not leave the card in time, so others are used over PCIe',
      remedy: memoryRemedy(situation),
    };
  }
  return {
    reason:
      blockBytes > budgetBytes
        ? `one allocation of ${formatSize(blockBytes)} is larger than ${budget}, so it is used over PCIe`
        : `one launch names ${formatSize(launchBytes)}, too much for ${budget}, so part of it is used over PCIe`,
    remedy: budgetRemedy(situation, Math.min(wantedBytes, stats.peakBytes), 'it') ?? memoryRemedy(situation),
  };
}

function link(situation: Situation): string {
  const { window, linkRate, stats } = situation;
  const overflow = `a peak of ${formatSize(stats.peakBytes)} on a budget of ${formatSize(stats.budgetBytes)}`;
  if (window.hostRate >= FULL_LINK * linkRate) {
    return `the PCIe link is full: ${overflow} has it move ${rate(window.hostRate)} to and from the host`;
  }
  const links = window.peerRate > window.hostRate ? 'its peers' : 'the host';
  return `it waits for copies to and from ${links}, with ${overflow}`;
}

/** The user's own settings come first, since they are the easiest to change. Then peers, which gain more than a plan. */
function waiting(situation: Situation): Finding {
  const { stats, noPlan, noPeers } = situation;
  const [planless, peerless] = [`it has no plan, since ${noPlan?.reason}`, `it has no peers, since ${noPeers?.reason}`];
  if (noPlan?.remedy) return { cause: 'no-plan', reason: planless, remedy: noPlan.remedy };
  if (noPeers?.remedy) return { cause: 'no-peers', reason: peerless, remedy: noPeers.remedy };
  const allocator = "--allocator stream-ordered is faster than PyTorch's own allocator; otherwise ";
  const remedy = (stats.tensorsCut > 0 ? allocator : '') + memoryRemedy(situation);
  if (noPlan) return { cause: 'no-plan', reason: planless, remedy };
  return { cause: 'link', reason: link(situation), remedy };
}

function mainLoss(situation: Situation): Finding {
  const { lost } = situation.window;
  const most = Math.max(...Object.values(lost));
  if (lost.inPlace === most) return { cause: 'in-place', ...inPlace(situation) };
  if (lost.waiting === most) return waiting(situation);
  if (lost.overhead === most) {
    const reason = "its kernels are so short that the GPU waits for huvm's work on each launch";
    return { cause: 'overhead', reason, remedy: memoryRemedy(situation) };
  }
  return {
    cause: 'remaking',
    reason: `it spends ${percent(lost.remaking)} of its time remaking blocks`,
    remedy: situation.noPeers?.remedy ?? memoryRemedy(situation),
  };
}

export function judge(situation: Situation): Verdict {
  const { speed } = situation.window;
  if (speed >= GOOD_SPEED) return { speed, cause: 'none' };
  return { speed, ...(neighbour(situation) ?? mainLoss(situation)) };
}

export const describeVerdict = ({ speed, reason, remedy }: Verdict): string =>
  `about ${percent(speed)} of native speed${reason ? `: ${reason}` : ''}${remedy ? ` (${remedy})` : ''}`;

/** The speed in the last verdict that a job has printed, if it has printed one. */
export function speedIn(stderr: string): number | undefined {
  const last = [...stderr.matchAll(/^huvm: (?:.*; )?about (\d+)% of native speed/gm)].at(-1);
  return last && Number(last[1]) / 100;
}
