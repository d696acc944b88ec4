// Which seats a container should take, and what it gets with them.
import { basename, dirname, join } from 'node:path';
import { seatSocket } from '../daemon/seats.js';
import { hookLibrary } from '../paths.js';

/** Where things are inside a container. */
const INSIDE = { libraries: '/opt/huvm/lib', socket: '/opt/huvm/socket', machine: '/opt/huvm/machine' };

export const seatsOn = (uuid: string, count: number): string[] =>
  Array.from({ length: count }, (_, at) => `huvm-${at}-${uuid}`);
export const cardOf = (seat: string): string => seat.replace(/^huvm-\d+-/, '');

export interface Choice {
  available: string[];
  required: string[];
  count: number;
}

/** A container's seats are on different cards where they can be, and on those with the most free seats. */
export function chooseSeats({ available, required, count }: Choice): string[] {
  const chosen = [...required];
  const beside = (seat: string, seats: string[]): number => seats.filter((s) => cardOf(s) === cardOf(seat)).length;
  const left = available.filter((seat) => !chosen.includes(seat)).sort();
  while (chosen.length < count && left.length > 0) {
    const best = left.reduce((a, b) =>
      (beside(b, chosen) - beside(a, chosen) || beside(a, available) - beside(b, available)) < 0 ? b : a,
    );
    chosen.push(...left.splice(left.indexOf(best), 1));
  }
  return chosen;
}

/** Paths are the node's. */
export interface Offering {
  socket: string;
  libraries: string;
  /** Whether GPUs are named to the runtime as CDI devices, rather than in NVIDIA_VISIBLE_DEVICES. */
  cdi?: boolean;
  /** Gives the variables of a job. */
  jobVariables: (options: { socket: string; donorGpus: string[] }) => Record<string, string>;
}

export interface Grant {
  variables: Record<string, string>;
  mounts: { containerPath: string; hostPath: string; readOnly: boolean }[];
  cdiDevices: { name: string }[];
}

/** `lenders` are UUIDs, and `emulator` has the variables of the daemon's emulated machine, if it is on one. */
export function grantFor(
  seats: string[],
  { socket, libraries, cdi, jobVariables }: Offering,
  lenders: string[],
  emulator?: Record<string, string>,
): Grant {
  const cards = [...new Set(seats.map(cardOf))];
  const donorGpus = lenders.filter((uuid) => !cards.includes(uuid));
  const devices = [...cards, ...donorGpus];
  const own = seatSocket(socket, seats[0]);
  return {
    variables: {
      ...jobVariables({ socket: join(INSIDE.socket, basename(own)), donorGpus }),
      LD_PRELOAD: join(INSIDE.libraries, basename(hookLibrary)),
      CUDA_VISIBLE_DEVICES: cards.join(),
      // CUDA's images set this to `all`.
      NVIDIA_VISIBLE_DEVICES: cdi ? 'void' : devices.join(),
      ...(emulator && { ...emulator, HUVM_EMULATOR_STATE: INSIDE.machine, LD_LIBRARY_PATH: INSIDE.libraries }),
    },
    mounts: [
      { containerPath: INSIDE.libraries, hostPath: libraries, readOnly: true },
      // The folder, because each daemon makes the socket anew.
      { containerPath: INSIDE.socket, hostPath: dirname(own), readOnly: true },
      ...(emulator ? [{ containerPath: INSIDE.machine, hostPath: emulator.HUVM_EMULATOR_STATE, readOnly: false }] : []),
    ],
    cdiDevices: cdi ? devices.map((uuid) => ({ name: `nvidia.com/gpu=${uuid}` })) : [],
  };
}
