// The JSON files that users write, as people really save them.
import { expect, test } from 'vitest';
import { loadScenario } from '../../src/bench/scenario.js';
import { loadConfig } from '../../src/daemon/config.js';
import { loadMachine } from '../../src/emulator/index.js';
import { scratchFile } from '../support/replays.js';

const KINDS = {
  config: { load: loadConfig, text: '{\n"job": {"hostMemory": "2GiB"}\n}' },
  machine: { load: loadMachine, text: '{\n"gpus": [{"memory": "2GiB"}]\n}' },
  scenario: {
    load: (file: string) => loadScenario(file, loadMachine('h200')).jobs.map(({ gpuMemory }) => gpuMemory),
    text: '{\n"jobs": [{"trace": "vgg16", "gpu": 0, "gpuMemory": "2GiB"}]\n}',
  },
};

test.each(Object.entries(KINDS))('a %s', (_, { load, text }) => {
  const read = (content: string) => load(scratchFile('mine.json', content));
  const saved = `\uFEFF\n${text.replace('2GiB', ' 2 gIB ')} // mine\n`.replaceAll('\n', ' \t\r\n\r\n');
  expect(JSON.stringify(read(saved))).toContain(String(2 ** 31));
  expect(read(saved)).toEqual(read(text));
  expect(() => read(saved.replace('gIB', 'gigs'))).toThrow(/mine.json:5: .*is not a size/);
  expect(() => read(text.replace(/"\w+": "2GiB"/, '$&,\n$&'))).toThrow(/mine.json:3: "\w+" is given twice/);
  expect(() => read(text.padEnd(17_000))).toThrow(/mine.json: it is larger than 16 KiB/);
});

test('nesting of any depth gets a message', () => {
  for (let depth = 500; depth <= 8000; depth += 500) {
    const file = scratchFile('mine.json', `{"headroom": ${'['.repeat(depth)}${']'.repeat(depth)}}`);
    expect(() => loadConfig(file)).toThrow(/mine.json:1: /);
  }
});
