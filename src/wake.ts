// Lets a process that a scheduler has suspended run for a moment. Only its own hook can give back what it has borrowed.
import { writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { isRunning, isStopped, readOrEmpty, startTimeOf } from './background.js';

/** The two versions of cgroups: the process's line in /proc, where that tree is, and how a group of it is frozen. */
const FREEZERS = [
  { line: /^0::(.*)$/m, trees: ['', 'unified'], flag: 'cgroup.freeze', control: 'cgroup.freeze', off: '0', on: '1' },
  {
    line: /^\d+:freezer:(.*)$/m,
    trees: ['freezer'],
    flag: 'freezer.self_freezing',
    control: 'freezer.state',
    off: 'THAWED',
    on: 'FROZEN',
  },
];

const withAncestors = (group: string): string[] =>
  group === dirname(group) ? [] : [group, ...withAncestors(dirname(group))];

/** The frozen groups among those in `membership`, which is a process's /proc/PID/cgroup. */
export function frozenGroups(membership: string, root = '/sys/fs/cgroup'): { thaw(): void; freeze(): void }[] {
  return FREEZERS.flatMap(({ line, trees, flag, control, off, on }) =>
    withAncestors(line.exec(membership)?.[1] ?? '/')
      .flatMap((group) => trees.map((tree) => join(root, tree, group)))
      .filter((folder) => readOrEmpty(join(folder, flag)).trim() === '1')
      .map((folder) => ({
        thaw: () => writeFileSync(join(folder, control), off),
        freeze: () => writeFileSync(join(folder, control), on),
      })),
  );
}

const frozenGroupsOf = (pid: number) => frozenGroups(readOrEmpty(`/proc/${pid}/cgroup`));

/** Whether it is stopped by a signal, or frozen. */
export const isAsleep = (pid: number): boolean => isStopped(pid) || frozenGroupsOf(pid).length > 0;

/** Returns how to put the process back as it was. */
export function wake(pid: number): () => void {
  const [startTime, groups] = [startTimeOf(pid), frozenGroupsOf(pid)];
  for (const group of groups) group.thaw();
  const wasStopped = isStopped(pid);
  if (wasStopped) process.kill(pid, 'SIGCONT');
  return () => {
    if (wasStopped && isRunning(pid, startTime)) process.kill(pid, 'SIGSTOP');
    for (const group of groups) group.freeze();
  };
}
