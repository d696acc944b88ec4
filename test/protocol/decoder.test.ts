import { execFileSync } from 'node:child_process';
import { dirname } from 'node:path';
import { expect, test } from 'vitest';
import { compile } from '../../checks/support/compile.js';
import { emulatorFolder } from '../../src/paths.js';
import { encodePlan } from '../../src/protocol/plan.js';
import { MiB } from '../../src/sizes.js';
import { sanitizerFlags } from '../hook/support.js';
import { scratchFile } from '../support/replays.js';

test('the hook refuses a damaged plan, or finds every index of it in range', () => {
  const program = compile('test/protocol/decoder.cpp', dirname(scratchFile('none')), sanitizerFlags);
  const moves = [0, 1, 3].map((to) => ({ slot: to % 2, piece: to % 2, to }));
  const errands = { drops: [0], remakes: [0, 1], scratch: [{ of: 1, slot: 0 }], rerunMoves: [moves] };
  const message = encodePlan({
    id: 1,
    anchorsBelow: 8,
    slots: [
      { persistentId: 0, bytes: 2 * MiB, offset: 0, frames: [0] },
      { persistentId: 7, bytes: 3 * MiB, offset: MiB / 2, frames: [2, 1] },
    ],
    ops: [
      { type: 'alloc', bytes: 2 * MiB, slot: 0 },
      { type: 'launch', kernel: 1, anchor: 7, moves },
      { type: 'launch', kernel: 2, anchor: 0, errands, moves: [] },
      { type: 'alloc', bytes: 8, slot: undefined },
    ],
  });
  const afterTag = message.subarray(5);
  const printed = execFileSync(program, {
    input: afterTag,
    env: { LD_LIBRARY_PATH: emulatorFolder },
    encoding: 'utf8',
  });
  expect(Math.min(...JSON.parse(printed))).toBeGreaterThan(1000);
});
