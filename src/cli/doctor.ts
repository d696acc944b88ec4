import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { addon } from '../addon.js';
import { ask } from '../daemon/client.js';
import { emulatorVariables } from '../daemon/emulation.js';
import { describe } from '../doctor/describe.js';
import { examine } from '../doctor/examine.js';
import { emulatorEnvironment, loadMachine, type Machine } from '../emulator/index.js';
import { messageOf } from '../errors.js';
import type { Status } from '../protocol/control.js';
import { say } from '../say.js';
import { isOn } from './join.js';
import { findStatus } from './status.js';

export interface DoctorOptions {
  json?: boolean;
  emulate?: string;
}

function bootMachine(machine: Machine): Record<string, string> {
  const state = mkdtempSync(join(tmpdir(), 'huvm-doctor-'));
  process.on('exit', () => rmSync(state, { recursive: true, force: true }));
  return emulatorEnvironment(machine, state);
}

/** As for a job, the daemon at HUVM_SOCKET takes the doctor to its machine. Any other must be on the real one. */
async function findDaemon(machine?: Machine): Promise<{ status?: Status; variables?: Record<string, string> }> {
  const isNamed = Boolean(process.env.HUVM_SOCKET);
  const status = await findStatus().catch((error) => void (isNamed && say(messageOf(error))));
  const welcome = isNamed && status?.emulated ? await ask(status.socket, 'join') : undefined;
  if (welcome && (!machine || isOn(machine, welcome))) return { status, variables: welcome.emulator };
  if (machine) return { variables: bootMachine(machine) };
  return { status: status?.emulated || emulatorVariables(process.env) ? undefined : status };
}

export async function doctor({ json, emulate }: DoctorOptions): Promise<void> {
  addon();
  const { status, variables } = await findDaemon(emulate === undefined ? undefined : loadMachine(emulate));
  Object.assign(process.env, variables);
  const findings = examine(status, emulatorVariables(process.env) !== undefined);
  console.log(json ? JSON.stringify(findings, null, 2) : describe(findings));
  if (!findings.ok) process.exitCode = 1;
}
