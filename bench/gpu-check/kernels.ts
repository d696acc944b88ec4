// Holds the emulator's stand-in for the hook's own kernel against the PTX that it stands for.
import { isDeepStrictEqual } from 'node:util';
import { loadMachine } from '../../src/emulator/index.js';
import { UserError } from '../../src/errors.js';
import { script } from '../../src/paths.js';
import { type Finding, holds } from '../findings.js';
import { type Site, Testbed } from '../testbed.js';
import type { Lab } from './lab.js';

/** What the scan kernel reports there, by case. */
export async function scanReports(site: Site): Promise<Record<string, unknown>> {
  const command = [process.execPath, script('bench/gpu-check/scan-cases.js')];
  const { failure, lines } = await Testbed.with(site, (testbed) => testbed.run({ command }));
  if (failure) throw new UserError(`the cases of the scan kernel ${failure}`);
  return JSON.parse(lines[0]) as Record<string, unknown>;
}

export async function kernels(lab: Lab): Promise<Finding[]> {
  const real = await lab.inTurn(() => scanReports({}));
  const emulated = await scanReports({ machine: loadMachine('h200') });
  return Object.entries(real).map(([name, report]) =>
    holds(`${name}, as emulated: ${JSON.stringify(report)}`, isDeepStrictEqual(report, emulated[name])),
  );
}
