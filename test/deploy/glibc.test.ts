// The native part is built once, and loaded on machines and in containers whose glibc is older.
import { execFileSync, spawnSync } from 'node:child_process';
import { mkdirSync, readFileSync, realpathSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { expect, test } from 'vitest';
import { addonLibrary, emulatorFolder, hookLibrary, packageRoot } from '../../src/paths.js';
import { scratchFile } from '../support/replays.js';
import { eventually, server } from '../support/server.js';

const OLDEST_MINOR = 31;
const SYSROOT = process.env.HUVM_TEST_SYSROOT;
const UNSHARE = ['unshare', '--map-root-user', '--mount', '--pid', '--fork', '--kill-child'];

const LIBRARIES = [
  hookLibrary,
  addonLibrary,
  ...['libcuda.so.1', 'libnvidia-ml.so.1'].map((name) => join(emulatorFolder, name)),
];

test.each(LIBRARIES.map((path) => relative(packageRoot, path)))(
  'the package has %s, which needs nothing newer than glibc 2.31',
  (path) => {
    const { files, scripts } = JSON.parse(readFileSync(join(packageRoot, 'package.json'), 'utf8'));
    expect(files).toContain(path);
    expect(scripts).not.toHaveProperty('install');
    const read = (flag: string) =>
      execFileSync('readelf', [flag, '--wide', join(packageRoot, path)], { encoding: 'utf8' });
    const isTooNew = (text: string) => !(Number(/GLIBC_2\.(\d+)/.exec(text)?.[1]) <= OLDEST_MINOR);
    const symbols = read('--dyn-syms').match(/\w+@GLIBC\S+/g)!;
    expect(symbols.filter(isTooNew), 'forward these in native/portable/old_glibc.cpp').toEqual([]);
    const versions = read('--version-info').match(/(?<=Name: )\S+/g)!;
    expect(versions.filter(isTooNew)).toEqual([]);
  },
);

function buildJob(sysroot: string, program: string): void {
  const source = join(import.meta.dirname, 'contained.cpp');
  const link = [`--sysroot=${sysroot}`, `-B${sysroot}/usr/lib64`, `-L${sysroot}/usr/lib64`];
  // Like any CUDA program it links to these two itself, which a glibc before 2.30 needs.
  const libraries = [
    '-Wl,--no-as-needed,--allow-shlib-undefined',
    '-lpthread',
    '-ldl',
    `${emulatorFolder}/libcuda.so.1`,
  ];
  execFileSync(process.env.CC ?? 'cc', [...link, '-fno-exceptions', source, ...libraries, '-o', program]);
}

test("a job in its own mount and PID namespaces, on an older glibc, pages through the host's daemon", async (t) => {
  t.skip(!SYSROOT, 'HUVM_TEST_SYSROOT names no older glibc (.ci/run installs one)');
  const allowed = spawnSync(UNSHARE[0], [...UNSHARE.slice(1), '--mount-proc', 'true']).status === 0;
  t.skip(!allowed, 'this user may not make namespaces');

  const { socket, onMachine, start, status } = await server();
  const root = dirname(scratchFile('root'));
  buildJob(SYSROOT!, join(root, 'job'));
  // The emulated machine's state lies beside the socket, and its driver stands in for the one that a runtime mounts.
  const mounts = [
    [realpathSync(join(SYSROOT!, 'lib64')), '/lib64'],
    [dirname(hookLibrary), '/opt/huvm'],
    [dirname(socket), dirname(socket)],
    [emulatorFolder, emulatorFolder],
  ];
  for (const folder of ['/proc', ...mounts.map(([, to]) => to)]) mkdirSync(join(root, folder), { recursive: true });
  const variables = { HUVM_JOB: 'contained', HUVM_GPU_MEMORY: '32m', HUVM_HOST_MEMORY: '256m', HUVM_QUIET: '1' };
  const enter = `set -e
    while (($#)); do mount --bind "$1" "$0$2"; shift 2; done
    mount -t proc proc "$0/proc"
    LD_PRELOAD=libhuvm.so LD_LIBRARY_PATH=$LD_LIBRARY_PATH:/opt/huvm:${dirname(hookLibrary)} exec unshare --root="$0" /job`;
  const job = start([...UNSHARE, 'bash', '--norc', '-c', enter, root, ...mounts.flat()], {
    ...onMachine(),
    ...variables,
  });

  const [, minor] = /^pid 1 on glibc 2\.(\d+)$/.exec(await job.line())!;
  expect(Number(minor)).toBeLessThanOrEqual(OLDEST_MINOR);
  await eventually(async () => {
    const [{ job: name, contexts }] = (await status()).jobs;
    expect(name).toBe('contained');
    expect(contexts[0].planId).toBeGreaterThan(0);
    expect(contexts[0].bytes.fromPeer).toBeGreaterThan(0);
  });
  expect(await job.end()).toBe(0);
});
