// huvm as an operator gets it, in the current folder.
import { resolve } from 'node:path';
import { packageRoot } from '../../src/paths.js';
import { run, step } from './shell.js';

/** Without what `npm run` has added, which points at the checkout. */
export const plainEnvironment = (): NodeJS.ProcessEnv => ({
  ...Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !/^npm_(package|lifecycle|config_local)/.test(name)),
  ),
  PATH: process.env.PATH?.split(':')
    .filter((folder) => !folder.startsWith(packageRoot))
    .join(':'),
});

/** Leaves the tarball in package/, and installs it into prefix/ with no compiler. */
export function installTarball(): void {
  step('packing huvm, and installing it with CC=false CXX=false');
  run(['mkdir', 'package']);
  const tarball = run(['npm', 'pack', '--silent', '--pack-destination', resolve('package')], { cwd: packageRoot });
  const env = { ...plainEnvironment(), CC: 'false', CXX: 'false' };
  run(['npm', 'install', '--global', '--prefix', resolve('prefix'), resolve('package', tarball.trim())], { env });
}

/** The command of bench/jobs/pages.ts, in an installation. */
export const jobIn = (prefix: string): string[] => ['node', `${prefix}/lib/node_modules/huvm/dist/bench/jobs/pages.js`];

/** How many rounds bench/jobs/pages.ts has found right, by its output. */
export const roundsIn = (output: string): number => output.match(/^round \d+: every page is right$/gm)?.length ?? 0;
