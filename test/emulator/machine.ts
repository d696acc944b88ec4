// Runs a function in a process of its own on an emulated machine, because the driver reads its machine once.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { dirname, join } from 'node:path';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import { emulatorEnvironment, loadMachine, type EmulatorOptions } from '../../src/emulator/index.js';
import { scratchFile } from '../support/replays.js';

/** It is sent as text, so it sees only its arguments: the exports of program.js, and `input`. */
type Program = (gpu: any, input: any) => unknown;
type Options = EmulatorOptions & { env?: Record<string, string>; input?: unknown };

export const twoPeers = { gpus: [{ count: 2, memory: '1g' }], nvlink: { switchRate: '375GB' } };

/** A built-in machine, or the contents of a machine file. All that is started on it shares it. */
export function boot(description: string | object) {
  const file = scratchFile('machine.json', JSON.stringify(description));
  const machine = loadMachine(typeof description === 'string' ? description : file);

  function start(program: Program, { env, input, ...options }: Options = {}) {
    const source = `import * as gpu from ${JSON.stringify(join(import.meta.dirname, 'program.js'))};
      gpu.tell(await (${program})(gpu, ${JSON.stringify(input)}));`;
    const child = spawn(process.execPath, ['--input-type=module', '--eval', source], {
      env: { ...emulatorEnvironment(machine, dirname(file), options), ...env },
    });
    onTestFinished(() => void child.kill('SIGKILL'));
    const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
    const stderr = text(child.stderr);
    /** The next value that the program tells. The last is what it returns. */
    async function next() {
      const { value, done } = await lines.next();
      if (done) throw new Error(await stderr);
      return JSON.parse(value);
    }
    return { child, next, stderr, ended: once(child, 'close') };
  }

  return { machine, start, run: (program: Program, options?: Options) => start(program, options).next() };
}
