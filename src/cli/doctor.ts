import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { addon } from '../addon.js';
import { emulatorVariables } from '../daemon/emulation.js';
import { describe } from '../doctor/describe.js';
import { examine } from '../doctor/examine.js';
import { emulatorEnvironment, loadMachine } from '../emulator/index.js';
import { findStatus } from './status.js';

export interface DoctorOptions {
  json?: boolean;
  emulate?: string;
}

export async function doctor({ json, emulate }: DoctorOptions): Promise<void> {
  addon();
  if (emulate !== undefined) {
    const machine = loadMachine(emulate);
    const state = mkdtempSync(join(tmpdir(), 'huvm-doctor-'));
    process.on('exit', () => rmSync(state, { recursive: true, force: true }));
    Object.assign(process.env, emulatorEnvironment(machine, state));
  }
  const emulated = emulatorVariables(process.env) !== undefined;
  const daemon = emulated ? undefined : await findStatus().catch(() => undefined);
  const findings = examine(daemon?.emulated ? undefined : daemon, emulated);
  console.log(json ? JSON.stringify(findings, null, 2) : describe(findings));
  if (!findings.ok) process.exitCode = 1;
}
