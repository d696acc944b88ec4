// Builds the images of check:kubernetes with no registry: the base image is made of this machine's own programs.
import { cpSync, mkdirSync, realpathSync, symlinkSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { packageRoot } from '../../src/paths.js';
import { run, step, write } from './shell.js';

export const HUVM_IMAGE = 'localhost/huvm:check';
export const PAUSE_IMAGE = 'localhost/pause:check';
const BASE_IMAGE = 'localhost/base:check';

const pathOf = (program: string): string => realpathSync(run(['bash', '-c', `type -P ${program}`]).trim());

/** What Node's official image has of the things that deploy/Containerfile and bin/huvm use. */
function makeBase(root: string): void {
  const copy = (from: string, to = from): void => cpSync(realpathSync(from), join(root, to), { recursive: true });
  for (const program of ['node', 'bash', 'sh', 'env', 'grep', 'readlink', 'rm', 'sleep', 'id']) {
    copy(pathOf(program), `/usr/local/bin/${program}`);
    for (const library of run(['ldd', pathOf(program)]).match(/\/\S+(?= \(0x)/g) ?? []) copy(library);
  }
  copy(dirname(dirname(pathOf('npm'))), '/usr/local/lib/node_modules/npm');
  for (const folder of ['usr/bin', 'tmp']) mkdirSync(join(root, folder), { recursive: true });
  symlinkSync('../lib/node_modules/npm/bin/npm-cli.js', join(root, 'usr/local/bin/npm'));
  symlinkSync('../local/bin/env', join(root, 'usr/bin/env'));
  symlinkSync('usr/local/bin', join(root, 'bin'));
  write(join(root, 'etc/passwd'), 'root:x:0:0::/root:/bin/sh\n');
  write(join(root, 'root/.npmrc'), `offline=true\ncache=/cache\nregistry=${run(['npm', 'config', 'get', 'registry'])}`);
}

/** Leaves them in images.tar. The tarball must have been installed here, so that npm's cache has what it depends on. */
export function buildImages(): void {
  step('building the image from deploy/Containerfile');
  const storage = [
    '--root',
    resolve('storage'),
    '--runroot',
    resolve('storage-run'),
    '--tmpdir',
    resolve('storage-tmp'),
  ];
  const podman = (...args: string[]): string =>
    run(['podman', ...storage, '--storage-driver=vfs', '--events-backend=none', '--cgroup-manager=cgroupfs', ...args]);
  makeBase('base');
  run(['tar', '-C', 'base', '-cf', 'base.tar', '.']);
  const path = '--change=ENV PATH=/usr/local/bin:/usr/bin';
  podman('import', path, 'base.tar', BASE_IMAGE);
  podman('import', path, '--change=ENTRYPOINT ["sleep", "infinity"]', 'base.tar', PAUSE_IMAGE);
  const cache = `--volume=${run(['npm', 'config', 'get', 'cache']).trim()}:/cache`;
  const recipe = ['--file', join(packageRoot, 'deploy/Containerfile'), `--build-arg=BASE=${BASE_IMAGE}`];
  podman('build', '--isolation=chroot', '--pull=never', cache, ...recipe, '--tag', HUVM_IMAGE, 'package');
  podman('save', '--multi-image-archive', '--output=images.tar', HUVM_IMAGE, PAUSE_IMAGE);
}
