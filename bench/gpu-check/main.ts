// `npm run check:gpu`: the checks that need a real GPU, PyTorch, torchvision and transformers.
import { setMaxListeners } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Command } from 'commander';
import { messageOf, UserError } from '../../src/errors.js';
import { table } from '../../src/text.js';
import { findCard } from '../card.js';
import { wholeNumber } from '../options.js';
import { cleanUpOnSignals } from '../testbed.js';
import { CHECKS, type Finding } from './checks.js';
import { Lab } from './lab.js';
import { describeRun } from './run.js';
import { parseSpec, SPEC_HELP } from './spec.js';

interface Options {
  out: string;
  traces?: string;
  python: string;
  timeout: number;
  deadline: number;
}

const MAX_ERROR_LENGTH = 110;

/** A single run is a check that it ends well. */
async function findingsOf(lab: Lab, name: string): Promise<(Finding & { check: string })[]> {
  const parts = Object.hasOwn(CHECKS, name)
    ? CHECKS[name](lab)
    : [lab.run(name).then(({ stepMs }) => [{ what: 'ms a step', value: stepMs.toFixed(1), limit: '' }])];
  const failed = (error: unknown): Finding[] => [{ what: messageOf(error), value: '', limit: '', ok: false }];
  const findings = await Promise.all(parts.map((part) => part.catch(failed)));
  return findings.flat().map((finding) => ({ check: name, ...finding }));
}

async function check(names: string[], { out, traces = out, deadline, ...options }: Options): Promise<boolean> {
  for (const name of names) if (!Object.hasOwn(CHECKS, name)) parseSpec(name);
  const signal = AbortSignal.timeout(1000 * deadline);
  setMaxListeners(0, signal);
  cleanUpOnSignals();
  const card = await findCard();
  for (const folder of [out, traces]) mkdirSync(folder, { recursive: true });
  const save = (findings: Finding[]): void => {
    writeFileSync(join(out, 'results.json'), JSON.stringify({ card, findings, runs: lab.finished }, null, 1));
  };
  const lab = new Lab(card, { ...options, out, traces, signal }, (run) => {
    console.log(`[${process.uptime().toFixed(0)} s] ${describeRun(run)}`);
    save([]);
  });
  const findings = (await Promise.all(names.map((name) => findingsOf(lab, name)))).flat();
  await lab.idle();
  save(findings);

  const rows = findings.map(({ check, what, value, limit, ok }) => {
    const verdict = ok === undefined ? '' : ok ? 'ok' : 'FAILED';
    return [check, verdict, value, limit, what.slice(0, MAX_ERROR_LENGTH)];
  });
  console.log(`\n${card.name}, host link ${(card.hostRate / 1e9).toFixed(1)} GB/s. Details are in ${out}.`);
  console.log(table([['check', '', 'value', 'limit', 'what'], ...rows]));
  return findings.every(({ ok }) => ok !== false);
}

const program = new Command('check:gpu')
  .description(`Checks huvm on a real GPU. Checks: ${Object.keys(CHECKS).join(', ')}.`)
  .argument('[names...]', 'checks or single runs (default: all checks)')
  .option('--out <folder>', "for results.json and each run's stderr", 'build/gpu-check')
  .option('--traces <folder>', "for this card's traces; those in it are reused (default: the --out folder)")
  .option('--python <program>', 'the Python that has PyTorch', 'python3')
  .option('--timeout <seconds>', "for each run's turn on the GPU", wholeNumber(1, 86_400), 90)
  .option('--deadline <seconds>', 'for everything; what has finished by then is reported', wholeNumber(1, 86_400), 3600)
  .addHelpText('after', `\n${SPEC_HELP}`)
  .parse();

try {
  const passed = await check(program.args.length > 0 ? program.args : Object.keys(CHECKS), program.opts<Options>());
  process.exitCode = passed ? 0 : 1;
} catch (error) {
  if (!(error instanceof UserError)) throw error;
  console.error(`check:gpu: ${error.message}`);
  process.exitCode = 1;
}
