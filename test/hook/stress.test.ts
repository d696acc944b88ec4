// Whatever the job, the driver and the daemon do, every page must hold what was last written to it.
import { setTimeout } from 'node:timers/promises';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { ask } from '../../src/daemon/client.js';
import { emulatorEnvironment, loadMachine, type EmulatorOptions } from '../../src/emulator/index.js';
import { encodeLeases, encodeLimits, encodeTiming, Tag } from '../../src/protocol/messages.js';
import { encodePlan, type Op, type Plan, type Slot } from '../../src/protocol/plan.js';
import { Writer } from '../../src/protocol/wire.js';
import { MiB } from '../../src/sizes.js';
import { scratchFile } from '../support/replays.js';
import { eventually, machineFile, server } from '../support/server.js';
import { compiled, type Heard, hooked, standIn } from './support.js';

const start = compiled('stress');
const GRAIN = MiB / 4;
const FRAME = 2 * MiB;
/** For a longer hunt: HUVM_TEST_SEEDS=200 npx vitest run test/hook/stress. */
const SEEDS = Array.from({ length: Number(process.env.HUVM_TEST_SEEDS ?? 3) }, (_, index) => index + 1);

function stress({ seed = 1, threads = 3, streams = 4, rounds = 20, env = {}, options = {} as EmulatorOptions }) {
  const machine = emulatorEnvironment(loadMachine(machineFile()), scratchFile('state'), { seed, ...options });
  return start([seed, threads, streams, rounds], { ...machine, ...hooked(env) })();
}

function expectIntact(result) {
  expect(result, result.stderr).toMatchObject({ status: 0, wrong: 0 });
  expect(result.checked).toBeGreaterThan(1000);
}

/** Numbers below a limit. */
function dice(seed: number) {
  const rolls = fc.sample(fc.noBias(fc.nat()), { seed, numRuns: 20_000 });
  let at = 0;
  return (limit: number) => rolls[at++ % rolls.length] % limit;
}

/** A plan that the hook can follow, since it has the job's runs of one kernel, but whose every choice is random. */
function wrongPlan({ records, stats }: Heard, roll: (limit: number) => number): Plan {
  const live = new Map();
  for (const record of records) {
    if (record.type === 'alloc' && record.bytes >= 2 * MiB) live.set(record.id, record);
    if (record.type === 'free') live.delete(record.id);
  }
  const slot = (persistentId: number, bytes: number, offset: number): Slot => ({
    persistentId,
    bytes: Math.ceil(bytes / GRAIN) * GRAIN,
    offset,
    frames: Array.from({ length: Math.ceil((offset + bytes) / FRAME) }, () => roll(stats.at(-1)!.frames)),
  });
  const fresh = Array.from({ length: 12 }, () => slot(0, (2 + roll(7)) * MiB, roll(8) * GRAIN));
  const slots = [
    ...fresh,
    ...[...live.values()].map(({ id, bytes, offset }) => slot(roll(8) ? id : id + 1, bytes, offset)),
  ];
  const move = () => {
    const at = roll(slots.length);
    return { slot: at, piece: roll(slots[at].frames.length), to: roll(2) * roll(4) };
  };
  // The job's first launch is the replay kernel.
  const launch = (): Op => ({ type: 'launch', kernel: 0, anchor: 0, moves: Array.from({ length: roll(6) }, move) });
  const alloc = (_, at: number): Op[] => [{ type: 'alloc', bytes: 2 * MiB, slot: at }, launch()];
  const ops = [...Array.from({ length: 8 }, launch), ...fresh.flatMap(alloc)];
  return { id: stats.length, anchorsBelow: 0, slots, ops };
}

test.each(SEEDS)('with no daemon (seed %i)', async (seed) => {
  const result = await stress({ seed });
  expectIntact(result);
  expect(result.stderr).toMatch(/^huvm: peak .* evicted 0 B to peers and [\d.]+ GiB to the host/);
});

test("the check finds wrong bytes when the hook's waits do nothing", async () => {
  // With a single stream, the job needs no waits of its own.
  const settings = { threads: 1, streams: 1, options: { ignoreWaits: true } };
  expectIntact(await stress({ ...settings, env: { LD_PRELOAD: '' } }));
  expect((await stress(settings)).wrong).toBeGreaterThan(0);
});

test('in the strict mode, which finds nothing hidden', async () => {
  expectIntact(await stress({ rounds: 10, env: { HUVM_MODE: 'check' } }));
});

test('in place, where nothing moves', async () => {
  const daemon = await standIn([64 * MiB, 64 * MiB]);
  expectIntact(await stress({ env: { ...daemon.env, HUVM_MODE: 'in-place' } }));
  const stats = (await daemon.heard()).stats.at(-1)!;
  expect(stats).toMatchObject({ faults: 0, bytes: { toPeer: 0, fromPeer: 0, toHost: 0, fromHost: 0 } });
  expect(stats.hostBytes).toBeGreaterThan(32 * MiB);
});

test.each(SEEDS)('under wrong plans, and changing leases and budgets (seed %i)', async (seed) => {
  const roll = dice(seed);
  const daemon = await standIn([24 * MiB, 24 * MiB], (heard) => [
    encodeLeases([roll(3) * 24 * MiB, roll(40) * MiB], 60_000, [roll(4) === 0]),
    encodeLimits({
      budgetBytes: (heard.stats.length % 6 < 3 ? 32 : roll(28)) * MiB,
      fairBytes: 0,
      hostLimitBytes: 256 * MiB,
      suspended: false,
    }),
    encodeTiming(roll(2) === 0),
    encodePlan(wrongPlan(heard, roll)),
  ]);
  const threads = 1 + (seed % 3);
  expectIntact(await stress({ seed, threads, rounds: 120 / threads, env: daemon.env }));
  const { records, stats } = await daemon.heard();
  expect(records.filter(({ type }) => type === 'plan').length).toBeGreaterThan(2);
  expect(stats.at(-1)!.bytes.fromPeer).toBeGreaterThan(0);
  const held = stats.map(({ cardBytes }) => cardBytes);
  expect(Math.max(...held)).toBe(32 * MiB);
  expect(Math.min(...held.slice(held.indexOf(32 * MiB)))).toBeLessThan(32 * MiB);
});

const launchOp = (move: object): Op[] => [
  { type: 'launch', kernel: 0, anchor: 0, moves: [{ slot: 0, piece: 0, to: 0, ...move }] },
];
const planWith = (slot: Partial<Slot>, ops = launchOp({})) =>
  encodePlan({
    id: 1,
    anchorsBelow: 0,
    slots: [{ persistentId: 0, bytes: FRAME, offset: 0, frames: [0], ...slot }],
    ops,
  });

test.each([
  ['no ops', planWith({}, [])],
  ['too few frames for a slot', planWith({ offset: GRAIN })],
  ['a slot of no bytes', planWith({ bytes: 0, frames: [] })],
  ['a slot that does not exist', planWith({}, launchOp({ slot: 1 }))],
  ['a piece that does not exist', planWith({}, launchOp({ piece: 1 }))],
  ['a donor that does not exist', planWith({}, launchOp({ to: 4 }))],
  ["an allocation into a live block's slot", planWith({ persistentId: 1 }, [{ type: 'alloc', bytes: 1, slot: 0 }])],
  ['a list that is cut short', new Writer().number(Tag.plan, 1, 0, 2 ** 40).finish()],
  ['an unknown type', new Writer().number(99).finish()],
  ['a length of 4 GiB', Buffer.alloc(8, 255)],
])('a message with %s only costs the daemon its connection', async (_, message) => {
  const daemon = await standIn([], () => [message]);
  const result = await stress({ threads: 1, env: daemon.env });
  expectIntact(result);
  expect(result.stderr).toContain('going on without the daemon');
});

test.each(['cuMemcpyAsync', 'cuMemMap', 'cuMemSetAccess', 'cuMemCreate'])(
  'when %s fails now and then',
  async (call) => {
    const daemon = await standIn([24 * MiB]);
    const every = call === 'cuMemCreate' ? 7 : 101;
    const fail = Array.from({ length: 100 }, (_, at) => ({ call, nth: (at + 1) * every, error: 999 }));
    const result = await stress({ threads: 1, rounds: 40, env: daemon.env, options: { fail } });
    expectIntact(result);
    expect(result.retried).toBeGreaterThan(0);
  },
);

test('while the real daemon takes its leases back and grants them again, and when it dies', async () => {
  const { daemon, socket, onMachine, status } = await server({ maxLease: 24 * MiB });
  const end = start([1, 3, 4, 1], { ...onMachine(), ...hooked({ HUVM_SOCKET: socket }) });
  const borrows = async () => (await status()).jobs[0].contexts[0].donors.some(({ heldBytes }) => heldBytes > 0);
  for (const lending of [true, false, true, false, true]) {
    await eventually(async () => expect(await borrows()).toBe(lending));
    process.kill(daemon.pid, 'SIGUSR2');
  }
  await daemon.stop('SIGKILL');
  expectIntact(await end());
});

test('while it is suspended and resumed', async () => {
  const { socket, onMachine, status } = await server({ maxLease: 24 * MiB });
  const end = start([1, 3, 4, 1], { ...onMachine(), ...hooked({ HUVM_SOCKET: socket, HUVM_JOB: 'stress' }) });
  const context = async () => (await status()).jobs[0].contexts[0];
  for (let round = 0, launches = 0; round < 10; round++) {
    await eventually(async () => expect((await context()).launches).toBeGreaterThan(launches + 100));
    await ask(socket, 'suspend', 'stress');
    // Every other time the request is withdrawn before it is through.
    if (round % 2 === 0)
      await eventually(async () => expect(await context()).toMatchObject({ state: 'suspended', cardBytes: 0 }));
    else await setTimeout(3 * round);
    ({ launches } = await context());
    await ask(socket, 'resume', 'stress');
  }
  expectIntact(await end());
});

describe('a donor that is lost', () => {
  async function lose(seed: number, env = {}, leaseAtFirst = 24 * MiB) {
    const roll = dice(seed);
    const advise = (heard: Heard) => [encodeLeases([24 * MiB], 60_000), encodePlan(wrongPlan(heard, roll))];
    const daemon = await standIn([leaseAtFirst], advise);
    const options = { lose: [{ gpu: 1, atMs: leaseAtFirst && 10 + roll(150) }] };
    return stress({ seed, threads: 1, rounds: 40, env: { ...daemon.env, ...env }, options });
  }

  test('before it held anything is dropped', async () => {
    const result = await lose(1, {}, 0);
    expectIntact(result);
    expect(result.stderr).toContain('dropping donor');
  });

  test.each(SEEDS)('with the only copy of some data stops the job, with a message (seed %i)', async (seed) => {
    const stderr = expect.stringMatching(/stopping the job: it has lost donor GPU-.*--write-through/);
    expect(await lose(seed)).toEqual({ status: 70, stderr });
  });

  test.each(SEEDS)('is survived with write-through (seed %i)', async (seed) => {
    const result = await lose(seed, { HUVM_WRITE_THROUGH: '1' });
    expectIntact(result);
    expect(result.stderr).toContain("it is lost, but the job's data is whole");
  });
});
