// Lets a process that a scheduler has suspended run for a moment. Only its own hook can give back what it has borrowed.
import { writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { isRunning, isStopped, readOrEmpty, startTimeOf } from '../background.js';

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

/** Thaws the frozen groups among those in `membership`, a process's /proc/PID/cgroup. Returns how to freeze each again. */
export function thaw(membership: string, root = '/sys/fs/cgroup'): (() => void)[] {
  return FREEZERS.flatMap(({ line, trees, flag, control, off, on }) =>
    withAncestors(line.exec(membership)?.[1] ?? '/')
      .flatMap((group) => trees.map((tree) => join(root, tree, group)))
      .filter((folder) => readOrEmpty(join(folder, flag)).trim() === '1')
      .map((folder) => {
        writeFileSync(join(folder, control), off);
        return () => writeFileSync(join(folder, control), on);
      }),
  );
}

/** Returns how to put the process back as it was, or undefined if it is not suspended. */
export function wake(pid: number): (() => void) | undefined {
  const startTime = startTimeOf(pid);
  const undo = thaw(readOrEmpty(`/proc/${pid}/cgroup`));
  if (isStopped(pid)) {
    process.kill(pid, 'SIGCONT');
    undo.unshift(() => isRunning(pid, startTime) && process.kill(pid, 'SIGSTOP'));
  }
  return undo.length > 0 ? () => undo.forEach((step) => step()) : undefined;
}
