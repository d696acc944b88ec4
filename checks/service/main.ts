// `npm run check:service`: the daemon under a crowd of jobs, and under restarts, on an emulated machine.
import { Command } from 'commander';
import { cleanUpOnSignals } from '../../src/bench/child.js';
import { wholeNumber } from '../../src/bench/options.js';
import { printFindings } from '../support/findings.js';
import { crowd } from './crowd.js';
import { restarts } from './restarts.js';

const options = new Command('check:service')
  .description('Checks what the daemon costs at scale, and that restarts disturb no job. Needs no GPU.')
  .option('--at-once <count>', 'jobs that run at the same time', wholeNumber(1, 1000), 200)
  .option('--in-all <count>', 'jobs that come and go', wholeNumber(1, 1e6), 10_000)
  .option('--restarts <count>', 'times that the daemon is killed', wholeNumber(1, 1e4), 50)
  .parse()
  .opts<{ atOnce: number; inAll: number; restarts: number }>();

cleanUpOnSignals();
const findings = [
  ...(await restarts(options.restarts)).map((finding) => ({ check: 'restarts', ...finding })),
  ...(await crowd(options.atOnce, options.inAll)).map((finding) => ({ check: 'crowd', ...finding })),
];
process.exitCode = printFindings(findings) ? 0 : 1;
