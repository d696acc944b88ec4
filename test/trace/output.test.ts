import { spawnSync } from 'node:child_process';
import { chmodSync, lstatSync, readdirSync, readFileSync, statSync, symlinkSync } from 'node:fs';
import { dirname } from 'node:path';
import { expect, test } from 'vitest';
import { script } from '../../src/paths.js';
import { checkWritable, writeWhole } from '../../src/trace/output.js';
import { scratchFile } from '../support/replays.js';
import { HUVM, machineFile, user } from '../support/server.js';

test('a write that fails halfway leaves the earlier file, and nothing else', () => {
  const file = scratchFile('job.trace', 'earlier');
  const source = `import { writeWhole } from ${JSON.stringify(script('src/trace/output.js'))};
    writeWhole(${JSON.stringify(file)}, 'x'.repeat(1e6));`;
  const limited = ['-c', 'ulimit -f 8 && exec "$@"', 'sh', process.execPath, '--input-type=module', '--eval', source];
  expect(spawnSync('sh', limited, { encoding: 'utf8' }).stderr).toMatch(/cannot write .*job\.trace: EFBIG/);
  expect(readFileSync(file, 'utf8')).toBe('earlier');
  expect(readdirSync(dirname(file))).toEqual(['job.trace']);
});

test('a file that is replaced keeps its mode, and the links to it', () => {
  const [file, link] = [scratchFile('job.trace', 'earlier'), scratchFile('link')];
  chmodSync(file, 0o600);
  symlinkSync(file, link);
  writeWhole(checkWritable(link), 'later');
  expect(readFileSync(file, 'utf8')).toBe('later');
  expect([statSync(file).mode & 0o777, lstatSync(link).isSymbolicLink()]).toEqual([0o600, true]);
});

test.each(['/proc/job.trace', '/dev/null/job.trace', 'new-folder/', 'x'.repeat(300)])(
  '--record refuses path %# before the job starts',
  (path) => {
    const result = user().run([HUVM, 'run', '--emulate', machineFile(), '--record', path, '--', 'echo', 'started']);
    expect(result).toMatchObject({ status: 1, stdout: '', stderr: expect.stringMatching(/^huvm: cannot write .*\n$/) });
  },
);
