import { expect, test } from 'vitest';
import { emulatorEnvironment, loadMachine } from '../../src/emulator/index.js';
import { scratchFile } from '../support/replays.js';
import { HUVM, machineFile, server, user } from '../support/server.js';

test('it finds the links, says who cannot lend and why, and measures each path', () => {
  const gpu = { memory: '512m' };
  const file = machineFile({
    gpus: [
      { ...gpu, count: 2, pcieSwitch: 0 },
      { ...gpu, count: 2, numaNode: 1 },
      { ...gpu, exclusive: true },
      { ...gpu, mig: true },
    ],
    nvlink: { links: ['-62044', '6-0000', '20-000', '000-00', '4000-0', '40000-'] },
  });
  const { status, stdout, stderr } = user().run([HUVM, 'doctor', '--json', '--emulate', file]);
  expect(status, stderr).toBe(0);
  const { gpus, copies } = JSON.parse(stdout);
  expect(gpus.map(({ pcieSwitch, numaNode }) => `${pcieSwitch}${numaNode}`)).toEqual([
    '00',
    '00',
    '21',
    '31',
    '40',
    '50',
  ]);
  expect(gpus[0].donors.map(({ whyNot }) => whyNot)).toEqual([
    undefined,
    "the link is no faster than the host's",
    'there is no NVLink',
    'it is in exclusive mode',
    'it is under MIG',
  ]);
  expect(copies.map(({ verified }) => verified)).toEqual(Array(6).fill(true));
  expect(copies[0].inRate / 55e9).toBeCloseTo(1, 1);
  expect(copies[1].outRate / 150e9).toBeCloseTo(1, 1);
});

test('it finds the daemon that HUVM_SOCKET names, and examines its machine by its rules', async () => {
  const { run, socket } = await server({ lendGpus: ['1'] });
  const { daemon, gpus } = JSON.parse(run([HUVM, 'doctor', '--json']).stdout);
  expect(daemon).toBe(socket);
  expect(gpus.map(({ notLending }) => notLending)).toEqual([
    'it is not in --lend-gpus',
    undefined,
    'it is not in --lend-gpus',
  ]);
});

test('it fails on a GPU that damages data, and passes over a hidden one', () => {
  const env = emulatorEnvironment(loadMachine(machineFile()), scratchFile('state'), { corrupt: [1] });
  const { status, stdout } = user(env).run([HUVM, 'doctor'], { CUDA_VISIBLE_DEVICES: '0,1' });
  expect(status).toBe(1);
  expect(stdout).toContain(
    'GPU 0 can borrow from no GPU\n  not from 1: the pattern came back changed\n  not from 2: it is hidden',
  );
  expect(stdout).toContain('GPU 1 to the host: the pattern came back changed');
});

test.each([true, false])('it tries the call by which jobs get host memory, which works: %s', (mapsHostMemory) => {
  const file = machineFile({ gpus: [{ memory: '512m' }], mapsHostMemory });
  const { status, stdout } = user().run([HUVM, 'doctor', '--emulate', file]);
  expect([status, stdout.includes('cannot map host memory (cuMemCreate failed')]).toEqual([0, !mapsHostMemory]);
});
