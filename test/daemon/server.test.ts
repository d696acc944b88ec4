import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { dirname } from 'node:path';
import { expect, test } from 'vitest';
import { PROTOCOL_VERSION, Tag } from '../../src/protocol/messages.js';
import { Writer } from '../../src/protocol/wire.js';
import { scratchFile } from '../support/replays.js';
import { eventually, HUVM, JOB, machineFile, server, user } from '../support/server.js';

test('a client that breaks the protocol is cut off with a log line, and the daemon goes on', async () => {
  const { socket, daemon, status } = await server();
  const hello = (version: number) => new Writer().number(Tag.hello, version).text('job').text('command');
  const cases: [Buffer, RegExp][] = [
    [Buffer.from('GET / HTTP/1.1\r\n\r\n'), /over the limit/],
    [Buffer.alloc(4), /ends too early/],
    [new Writer().number(Tag.sync).finish(), /not hello/],
    [hello(PROTOCOL_VERSION + 1).finish(), /speaks protocol/],
    [hello(PROTOCOL_VERSION).text('GPU-x').text('').number(1, 1, 0, 1, 0, 0).finish(), /not one of this daemon's/],
  ];
  for (const [bytes, reason] of cases) {
    const client = connect(socket).resume();
    client.write(bytes);
    await once(client, 'close');
    await eventually(() => expect(daemon.log()).toMatch(reason));
  }
  expect((await status()).jobs).toEqual([]);
});

test("a job shares the machine of `huvm daemon --emulate`, and finds the daemon's successor", async () => {
  const socket = scratchFile('huvm.sock');
  const { start, run } = user({ HUVM_SOCKET: socket });
  const command = [HUVM, 'daemon', '--listen', 'none', '--emulate', machineFile()];
  const quietly = ['sh', '-c', 'exec "$@" 2>/dev/null', 'sh', ...command];
  const first = start(quietly);
  expect(await first.line()).toBe(`huvm: listening at ${socket}`);
  expect(run(command)).toMatchObject({ status: 1, stderr: expect.stringMatching(/another daemon/) });

  const job = start([HUVM, 'run', ...JOB]);
  await job.hold(100);
  first.child.kill('SIGKILL');
  await first.end();
  const second = start(quietly);
  await second.line();
  await eventually(() => {
    const { gpus, jobs } = JSON.parse(run([HUVM, 'status', '--json']).stdout);
    expect(jobs[0].contexts[0].cardBytes).toBeGreaterThanOrEqual(100 << 20);
    expect(gpus[0].freeBytes).toBeLessThan(156 << 20);
  });
  expect(await job.end()).toBe(0);
  await eventually(() => expect(run([HUVM, 'status']).stdout).toContain('No job'));
  second.child.kill();
  expect(await second.end()).toBe(0);
  expect(readdirSync(dirname(socket))).toEqual([]);
});

test('bad settings get one line, and leave nothing behind', () => {
  const [socket, file] = [scratchFile('huvm.sock'), scratchFile('notes', 'mine')];
  const { run } = user({ HUVM_SOCKET: socket });
  const refusal = (...flags: string[]) =>
    run([HUVM, 'daemon', '--emulate', 'h200', '--listen', 'none', ...flags]).stderr;
  expect(refusal('--listen', '9486')).toMatch(/^huvm: --listen "9486" is not HOST:PORT.*\n$/);
  expect(refusal('--lend-gpus', '0,1')).toMatch(/^huvm: there is no GPU "1".*\n$/);
  expect(refusal('--socket', `${socket}${'x'.repeat(100)}`)).toMatch(/^huvm: .*at most 107 bytes.*\n$/);
  expect(refusal('--socket', file)).toMatch(/^huvm: .*it is not a socket.*\n$/);
  expect([existsSync(socket), readFileSync(file, 'utf8')]).toEqual([false, 'mine']);
});
