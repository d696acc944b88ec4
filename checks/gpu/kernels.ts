// Holds the emulator's stand-ins for the hook's own kernels against the PTX that they stand for.
import { isDeepStrictEqual } from 'node:util';
import { type Site, Testbed } from '../../src/bench/testbed.js';
import { loadMachine } from '../../src/emulator/index.js';
import { UserError } from '../../src/errors.js';
import { script } from '../../src/paths.js';
import { type Finding, holds } from '../support/findings.js';
import type { Lab } from './lab.js';

export type Kernels = 'scan' | 'checksum';

/** What those kernels report there, by case. */
export async function kernelReports(which: Kernels, site: Site): Promise<Record<string, unknown>> {
  const command = [process.execPath, script(`checks/gpu/${which}-cases.js`)];
  const { failure, lines } = await Testbed.with(site, (testbed) => testbed.run({ command }));
  if (failure) throw new UserError(`the cases of the ${which} kernel ${failure}`);
  return JSON.parse(lines[0]) as Record<string, unknown>;
}

export async function kernels(lab: Lab, which: Kernels): Promise<Finding[]> {
  const real = await lab.inTurn(() => kernelReports(which, {}));
  const emulated = await kernelReports(which, { machine: loadMachine('h200') });
  return Object.entries(real).map(([name, report]) =>
    holds(`${name}, as emulated: ${JSON.stringify(report)}`, isDeepStrictEqual(report, emulated[name])),
  );
}
