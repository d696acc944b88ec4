// What a release offered must still be there. Each folder here holds files as users stored them with one release, and
// lists of what that release showed. docs/contributing.md says how to add one.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { loadScenario } from '../../src/bench/scenario.js';
import { loadConfig } from '../../src/daemon/config.js';
import { loadMachine } from '../../src/emulator/index.js';
import { MiB } from '../../src/sizes.js';
import { readTrace } from '../../src/trace/read.js';
import { huvm } from '../support/replays.js';
import { eventually, HUVM, server } from '../support/server.js';

const EVENT_FIELDS = ['type', 'stream', 'id', 'bytes', 'names', 'kernel', 'microseconds', 'writes'];

/** Each plain value in it, with its path. */
function leaves(value, path: string): [string, unknown][] {
  if (value instanceof Map) return leaves(Object.fromEntries(value), path);
  if (value === undefined || typeof value === 'function') return [];
  if (value === null || typeof value !== 'object') return [[path, value]];
  return Object.entries(value).flatMap(([key, inner]) => leaves(inner, `${path}.${key}`));
}

const values = (value, name: string) => leaves(value, name).map(([path, leaf]) => `${path} = ${leaf}`);

const fields = ({ stdout }, name: string) =>
  leaves(JSON.parse(stdout), name).map(([path, leaf]) => `${path.replace(/\.\d+/g, '[]')}: ${typeof leaf}`);

function flags() {
  const commands = huvm('--help')
    .stdout.split('Commands:')[1]
    .match(/(?<=^ {2})(?!help)[a-z-]+/gm)!;
  return commands.flatMap((command) => {
    const help = huvm(command, '--help').stdout;
    const options = [...help.matchAll(/^ {2}(--[a-z-]+)( <)?/gm)];
    return options.map(([, flag, value]) => `${command} ${flag}${value ? ' VALUE' : ''}`).concat(command);
  });
}

async function service() {
  const { job, run, metrics, daemon } = await server({ lendGpus: ['1'], maxLease: 32 * MiB });
  const borrower = await job(0, 128, ['--gpu-memory=64m']);
  await eventually(async () => expect((await borrower.on(1)).heldBytes).toBeGreaterThan(0));
  const text = await metrics();
  const labels = [...text.matchAll(/^(huvm_\w+){(.*)}/gm)].flatMap(([, name, given]) =>
    given.match(/\w+(?==")/g)!.map((label) => `${name} by ${label}`),
  );
  return [
    ...fields(run([HUVM, 'status', '--json']), 'status'),
    ...text.match(/(?<=^# TYPE )huvm_.*/gm)!,
    ...labels,
    `/healthz answers ${(await fetch(new URL('/healthz', daemon.metricsUrl))).status}`,
  ];
}

function reports(folder: string) {
  const [machine, trace, scenario] = ['machine.json', 'job.trace', 'scenario.json'].map((file) => join(folder, file));
  return [
    ...fields(huvm('doctor', '--json', `--emulate=${machine}`), 'doctor'),
    ...fields(huvm('bench', '--json', `--emulate=${machine}`, `--trace=${trace}`, '--donors=1'), 'bench'),
    ...fields(huvm('bench', '--json', `--scenario=${scenario}`, '--policy=full'), 'scenario'),
  ];
}

function files(folder: string) {
  const { site, jobs } = loadScenario(join(folder, 'scenario.json'));
  const named = jobs.map((job) => ({ ...job, workload: job.workload.name }));
  const { setup, repeat } = readTrace(join(folder, 'job.trace'));
  return [
    ...values(loadConfig(join(folder, 'config.json')), 'config'),
    ...values(loadMachine(join(folder, 'machine.json')), 'machine'),
    ...values({ ...site, machine: site.machine?.gpus.length, jobs: named }, 'scenario'),
    ...[...setup, 'repeat', ...repeat].map((event, at) => `trace ${at}: ${JSON.stringify(event, EVENT_FIELDS)}`),
  ];
}

const releases = readdirSync(import.meta.dirname).filter((name) => !name.includes('.'));

describe.each(releases)('release %s', (release) => {
  const folder = join(import.meta.dirname, release);
  test.each(Object.entries({ flags, service, reports, files }))('keeps its %s', async (name, survey) => {
    const today = new Set(await survey(folder));
    const list = join(folder, `${name}.txt`);
    if (process.env.HUVM_TEST_RELEASE === release) writeFileSync(list, `${[...today].join('\n')}\n`);
    const released = readFileSync(list, 'utf8').trimEnd().split('\n');
    expect(released.filter((line) => !today.has(line))).toEqual([]);
  });
});
