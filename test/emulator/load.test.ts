import { expect, test } from 'vitest';
import { loadMachine } from '../../src/emulator/index.js';
import { UserError } from '../../src/errors.js';
import { GiB } from '../../src/sizes.js';
import { scratchFile } from '../support/replays.js';

const load = (text: string) => loadMachine(scratchFile('mine.json', text));

test('the built-in machines have their links', () => {
  expect(loadMachine('h200').gpus).toMatchObject([{ hostRate: 55e9, peerRates: [0] }]);
  expect(loadMachine('hgx-h200').gpus[2].peerRates).toEqual([375e9, 375e9, 0, 375e9, 375e9, 375e9, 375e9, 375e9]);
  const { gpus } = loadMachine('dgx1');
  expect(gpus[0].peerRates).toEqual([0, 25e9, 25e9, 50e9, 50e9, 0, 0, 0]);
  expect(gpus.map(({ pcieSwitch }) => pcieSwitch)).toEqual([0, 0, 1, 1, 2, 2, 3, 3]);
  expect(new Set(gpus.map(({ uuid }) => uuid)).size).toBe(8);
});

test('a file reads the same however it was saved', () => {
  const clean = load('{"gpus": [{"memory": "2g"}]}');
  expect(clean.gpus[0].memory).toBe(2 * GiB);
  expect(load('\uFEFF{\r\n\r\n "gpus": [ // mine\r\n {"memory": " 2 GiB"},]}  \r\n')).toEqual(clean);
});

test.each([
  ['{\n"gpus": [\n{"memory": "lots"}]}', /mine.json:3: gpus.0.memory: "lots" is not a size/],
  ['{\n"gpus": [{\n\n"memroy": "1g"}]}', /mine.json:4: .*memroy/],
  ['{"gpus": [\n{}]}', /mine.json:2: gpus.0.memory/],
  ['{"gpus": [{"memory": "1g",\n"hostRate": 55}]}', /mine.json:2: .*try "55GB"/],
  ['{"gpus": [{"memory": "1g"}]\n"nvlink": {}}', /mine.json:2: not valid JSON/],
  ['{"gpus": [{"memory": "1g", "count": 9}, {"memory": "1g", "count": 9}]}', /at most 16 GPUs/],
  ['{"gpus": [{"memory": "1g", "count": 2}], "nvlink": {"links": [\n"-1",\n"2-"]}}', /mine.json:2: .*both ways/],
  ['', /mine.json:1: not valid JSON/],
])('%j is refused with its line', (text, message) => {
  expect(() => load(text)).toThrow(UserError);
  expect(() => load(text)).toThrow(message);
});

test('an unknown name lists the built-in machines', () => {
  expect(() => loadMachine('h201')).toThrow(/h201.*h200, hgx-h200, dgx1/);
});
