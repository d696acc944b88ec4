// The device plugin: it offers the kubelet some seats on each card. All that it knows of the GPUs is from the daemon.
import { chmodSync, copyFileSync, mkdirSync, renameSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { handleUnaryCall, ServerWritableStream } from '@grpc/grpc-js';
import pino, { type Logger } from 'pino';
import { requireBuilt } from '../addon.js';
import { ask, NoAnswer } from '../daemon/client.js';
import { seatSocket } from '../daemon/seats.js';
import { messageOf, UserError } from '../errors.js';
import { emulatorFolder, hookLibrary } from '../paths.js';
import { findGpu } from '../peer/topology.js';
import type { Welcome } from '../protocol/control.js';
import { cardOf, chooseSeats, grantFor, seatsOn, type Choice, type Offering } from './allocation.js';
import { OPTIONS, stayRegistered } from './registration.js';

export interface PluginSettings extends Offering {
  /** The kubelet's folder for device plugins. */
  plugins: string;
  resource: string;
  podsPerGpu: number;
  /** The cards that pods get. All by default. */
  gpus?: string[];
}

/** Each look makes the daemon ask NVML about every GPU. */
const LOOK_MS = 2000;

interface Machine extends Welcome {
  /** UUIDs. A daemon that has started since a GPU was lost may not list it at all. */
  answering: string[];
}

async function look(socket: string): Promise<Machine | undefined> {
  try {
    const [welcome, status] = await Promise.all([ask(socket, 'join'), ask(socket, 'status')]);
    return (
      welcome && status && { ...welcome, answering: status.gpus.filter(({ lost }) => !lost).map(({ uuid }) => uuid) }
    );
  } catch (error) {
    if (error instanceof NoAnswer) return undefined;
    throw error;
  }
}

async function awaitDaemon(socket: string, log: Logger): Promise<Machine> {
  for (let tries = 0; ; tries++, await sleep(LOOK_MS / 4)) {
    const machine = await look(socket);
    if (machine) return machine;
    if (tries === 0) log.info({ socket }, 'waiting for the daemon');
  }
}

/** Pods of any user must be able to enter it. */
function makeFolder(folder: string): void {
  mkdirSync(folder, { recursive: true });
  chmodSync(folder, 0o755);
}

/** Running pods have the old file mapped, so it is replaced and never written to. */
function install(library: string, folder: string): void {
  const target = join(folder, basename(library));
  copyFileSync(requireBuilt(library), `${target}.new`);
  chmodSync(`${target}.new`, 0o755);
  renameSync(`${target}.new`, target);
}

function prepareNode({ socket, libraries }: PluginSettings, seats: string[], { emulator }: Machine): void {
  try {
    for (const folder of [libraries, ...seats.map((seat) => dirname(seatSocket(socket, seat)))]) makeFolder(folder);
    install(hookLibrary, libraries);
    if (emulator) install(join(emulatorFolder, 'libcuda.so.1'), libraries);
  } catch (error) {
    throw new UserError(`cannot prepare what pods are to mount: ${messageOf(error)}`);
  }
}

const forEachContainer =
  <T>(answer: (request: T) => object): handleUnaryCall<{ containers: T[] }, object> =>
  ({ request }, reply) =>
    reply(null, { containers: request.containers.map(answer) });

export async function runPlugin(settings: PluginSettings): Promise<never> {
  const log = pino({ base: undefined }, pino.destination({ fd: 2 }));
  let machine = await awaitDaemon(settings.socket, log);
  const cards = settings.gpus?.map((id) => findGpu(machine.gpus, id)) ?? machine.gpus;
  const seats = [...new Set(cards)].flatMap(({ uuid }) => seatsOn(uuid, settings.podsPerGpu));
  prepareNode(settings, seats, machine);

  const watchers = new Set<ServerWritableStream<object, object>>();
  const answers = (uuid: string): boolean => machine.answering.includes(uuid);
  const devices = (): object => ({
    devices: seats.map((id) => ({ id, health: answers(cardOf(id)) ? 'Healthy' : 'Unhealthy' })),
  });
  const calls = {
    GetDevicePluginOptions: ((_, reply) => reply(null, OPTIONS)) as handleUnaryCall<object, object>,
    ListAndWatch(watcher: ServerWritableStream<object, object>): void {
      watchers.add(watcher.on('cancelled', () => watchers.delete(watcher)));
      watcher.write(devices());
    },
    GetPreferredAllocation: forEachContainer((choice: Choice) => ({ ids: chooseSeats(choice) })),
    Allocate: forEachContainer(({ ids }: { ids: string[] }) => {
      const lenders = machine.gpus.filter(({ uuid, mayLend }) => mayLend && answers(uuid)).map(({ uuid }) => uuid);
      log.info({ seats: ids }, 'a container takes seats');
      return grantFor(ids, settings, lenders, machine.emulator);
    }),
  };
  const { plugins: folder, resource } = settings;
  void stayRegistered({ folder, resource, calls, isWatched: () => watchers.size > 0 }, log);

  for (; ; await sleep(LOOK_MS)) {
    const before = machine.answering.join();
    // Jobs run without a daemon too, so its absence changes nothing.
    machine = (await look(settings.socket)) ?? machine;
    if (machine.answering.join() === before) continue;
    log.warn({ lost: cards.map(({ uuid }) => uuid).filter((uuid) => !answers(uuid)) }, "the GPUs' health has changed");
    for (const watcher of watchers) watcher.write(devices());
  }
}
