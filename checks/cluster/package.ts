// `npm run check:package`: installs huvm from its tarball and from a git URL, outside the checkout, and runs both.
import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { packageRoot } from '../../src/paths.js';
import { installTarball, jobIn, plainEnvironment } from './install.js';
import { requirePrograms, run, runCheck, step, verify, write } from './shell.js';

function tryInstallation(prefix: string): void {
  const env = { ...plainEnvironment(), CC: 'false', CXX: 'false' };
  const bench = 'bench --trace resnet101 --emulate hgx-h200 --donors 3 --policy full --repeats 1 --json'.split(' ');
  const report = run([resolve(prefix, 'bin/huvm'), ...bench], { env });
  const { results } = JSON.parse(report) as { results: { verified?: boolean; bytes: { fromPeer: number } }[] };
  verify(
    'ResNet-101 pages to peers on the emulator, with every page right',
    results[0].verified === true && results[0].bytes.fromPeer > 0,
  );
  const job = [
    'run',
    '--emulate=h200',
    '--gpu-memory=64m',
    '--host-memory=64m',
    '--',
    ...jobIn(resolve(prefix)),
    'all',
  ];
  verify(
    'huvm run gives a job more than its budget',
    parseInt(run([resolve(prefix, 'bin/huvm'), ...job], { env })) > 100,
  );
}

function installFromGit(): void {
  step('installing the last commit from a git URL, in a terminal');
  const compiler = write(
    'c++',
    `#!/bin/sh\necho "$@" >>${resolve('compiled')}\nexec ${process.env.CXX ?? 'c++'} "$@"\n`,
    0o755,
  );
  const url = `git+file://${packageRoot}#${run(['git', 'rev-parse', 'HEAD'], { cwd: packageRoot }).trim()}`;
  const env = { ...plainEnvironment(), CXX: compiler, URL: url, npm_config_prefix: resolve('from-git') };
  const shown = run(['script', '--quiet', '--return', '-c', 'npm install -g --install-links "$URL"', 'terminal.log'], {
    env,
  });
  verify('it shows its progress', /building the native part.*\[ *\d+/.test(shown));
  verify('it compiles once', readFileSync('compiled', 'utf8').match(/-c \S+addon\.cpp$/gm)?.length === 1);
}

await runCheck({
  outside() {
    requirePrograms(['git', 'script', 'cmake'], 'On Debian: apt-get install git bsdutils cmake');
    installTarball();
    tryInstallation('prefix');
    installFromGit();
    tryInstallation('from-git');
  },
});
