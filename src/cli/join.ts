// Which daemon a job uses, and so which machine it is on.
import { ask, NoAnswer, socketPath, SYSTEM_SOCKET } from '../daemon/client.js';
import { emulatorVariables } from '../daemon/emulation.js';
import { joinOwnDaemon, ownMachine, ownSocket, ownSockets } from '../daemon/own.js';
import { emulatorEnvironment } from '../emulator/environment.js';
import type { Machine } from '../emulator/machine.js';
import { UserError } from '../errors.js';
import type { Welcome } from '../protocol/control.js';
import { say } from '../say.js';

export interface Joined extends Welcome {
  socket: string;
  /** Whether it is a user's own daemon, rather than an operator's. */
  own: boolean;
}

/** A daemon that is hung or of another version does not keep a job from starting. */
async function unlessSilent<T>(answer: Promise<T>): Promise<T | undefined> {
  try {
    return await answer;
  } catch (error) {
    if (!(error instanceof NoAnswer)) throw error;
    say(error.message);
    return undefined;
  }
}

export function isOn(machine: Machine, { emulator }: Welcome): boolean {
  if (!emulator) return false;
  const wanted = emulatorEnvironment(machine, emulator.HUVM_EMULATOR_STATE);
  return wanted.HUVM_EMULATOR_MACHINE === emulator.HUVM_EMULATOR_MACHINE;
}

async function joinNamed(socket: string, machine?: Machine): Promise<Joined | undefined> {
  const welcome = await unlessSilent(ask(socket, 'join'));
  if (!welcome) say(`no daemon answers at ${socket} (HUVM_SOCKET), so the job uses another`);
  else if (machine && !isOn(machine, welcome)) {
    throw new UserError(`the daemon at ${socket} does not emulate ${machine.name} (unset HUVM_SOCKET)`);
  }
  return welcome && { ...welcome, socket, own: ownSockets().includes(socket) };
}

async function joinSystem(machine?: Machine): Promise<Joined | undefined> {
  const welcome = await unlessSilent(ask(SYSTEM_SOCKET, 'join'));
  if (!welcome) return undefined;
  const sameState = welcome.emulator?.HUVM_EMULATOR_STATE === emulatorVariables(process.env)?.HUVM_EMULATOR_STATE;
  return (machine ? isOn(machine, welcome) : sameState) ? { ...welcome, socket: SYSTEM_SOCKET, own: false } : undefined;
}

async function joinOwn(machine?: Machine): Promise<Joined> {
  const socket = ownSocket(machine);
  const welcome = await unlessSilent(joinOwnDaemon(socket, machine));
  return { ...(welcome ?? { gpus: [], emulator: ownMachine(socket, machine) }), socket, own: true };
}

/** The daemon at HUVM_SOCKET, else the system's, else the user's own. */
export async function joinDaemon(machine?: Machine): Promise<Joined> {
  const named = process.env.HUVM_SOCKET;
  const joined = named ? await joinNamed(socketPath(named), machine) : undefined;
  return joined ?? (await joinSystem(machine)) ?? (await joinOwn(machine));
}
