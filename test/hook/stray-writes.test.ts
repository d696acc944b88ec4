// Writes that remaking could lose or repeat in silence, since they do not go where the hook expects them.
import { expect, test } from 'vitest';
import { PYTORCH_REPORT } from '../../bench/replayer/segments.js';
import { withDaemon } from './support.js';

/** Each layer has a slow kernel and then a quick one, whose output is worth dropping. */
function train(gpu, { way, reportsTo }) {
  const { use, cu, get, load, read, stream, record, exported, replayKernel, MiB } = gpu;
  use();
  const [on, side, kernels] = [stream(), stream(), new Map()];
  let lastStamp = 2 ** 32 - 1;
  function launch(where, name, ms, ...entries) {
    if (!kernels.has(name)) kernels.set(name, replayKernel(`${name}_huvm_replay`, { hidesErrors: true }));
    kernels.get(name).launch(where, ms, ...entries);
  }
  const tensor = (bytes = 8 * MiB) => ({ address: get.MemAllocAsync(bytes, on), bytes, stamp: 0 });
  const reads = ({ address, bytes, stamp }) => [address, bytes, stamp, 0];
  const writes = (to) => [to.address, to.bytes, to.stamp, (to.stamp = lastStamp--)];

  // The hook's scratch will lie in the hole, so the bystander comes between that and the quick kernel's own array.
  const [hole, bystander] = [tensor(MiB / 4), tensor(64)];
  const own = reportsTo ? { address: get.MemAlloc_v2(2 * MiB), bytes: 512 } : tensor(64);
  if (reportsTo) {
    const report = load(process.env.LD_PRELOAD).func(reportsTo, 'void', ['long', 'long', 'long', 'long', 'short']);
    for (const at of [0, 512]) report(own.address + at, 512, 0, 0, 0);
  }
  const end = own.address + own.bytes;
  cu.MemsetD8Async(own.address, 0, own.bytes, on);
  cu.MemsetD8Async(bystander.address, 7, bystander.bytes, on);
  cu.MemFree_v2(hole.address);
  let counted = 0;

  for (let step = 0; step < 14; step++) {
    const [saved, events] = [[], []];
    for (let layer = 0; layer < 12; layer++) {
      const [product, output] = [tensor(), tensor()];
      launch(on, 'slow', 0.08, writes(product));
      const entries = [writes(output), reads(product)];
      const begin = [own.address, 0, 0, lastStamp--];
      if (way === 'counts in its last element') {
        counted++;
        launch(on, 'triton_backwards_count', 0.02, [end, 8, 0, 1], begin, ...entries);
      } else if (way === 'fills it') {
        launch(on, 'triton_span', 0.02, begin, [end, 0, 0, 0], ...entries);
      } else {
        launch(on, 'triton_poi_quick', 0.02, ...entries);
      }
      if (way === 'clamps late') {
        cu.StreamWaitEvent(side, record(on), 0);
        if (step === 12) cu.LaunchHostFunc(side, exported('usleep', 'libc.so.6'), 200_000);
        launch(side, 'clamp', 0.02, step === 12 ? writes(output) : reads(output));
        events.push(record(side));
      }
      saved.push([output, product]);
    }
    for (const event of events) cu.StreamWaitEvent(on, event, 0);
    for (const tensors of saved.reverse()) {
      launch(on, 'back', 0.1, ...tensors.map(reads));
      for (const { address } of tensors) cu.MemFreeAsync(address, on);
    }
    cu.CtxSynchronize();
  }
  return {
    wrong: [...kernels.values()].reduce((total, each) => total + each.mismatches(), 0),
    extraCounts: counted && read(end - 8, 8).readUInt32LE(4) - counted,
    spoiltBytes: read(bystander.address, bystander.bytes).filter((byte) => byte !== 7).length,
  };
}

async function start(input: object) {
  const { gpu, env } = await withDaemon();
  return gpu.start(train, { env: { ...env, HUVM_GPU_MEMORY: '140m' }, input });
}

const RIGHT = { wrong: 0, extraCounts: 0, spoiltBytes: 0 };

test('with no stray write, the job remakes blocks', async () => {
  const job = await start({});
  expect(await job.next()).toEqual(RIGHT);
  expect(await job.stderr).toContain('; remade ');
});

test('a kernel on another stream that begins to write a block, just as it is dropped, stops the job', async () => {
  const job = await start({ way: 'clamps late' });
  expect(await job.stderr).toContain('--recompute off');
  expect((await job.ended)[0]).toBe(70);
});

test.each([
  ['a small allocation', 'counts in its last element', undefined],
  ['a small allocation', 'fills it', undefined],
  ['a lodger', 'counts in its last element', PYTORCH_REPORT],
])('a hand-written kernel that is given both ends of %s, and %s, writes nothing twice', async (_, way, reportsTo) => {
  expect(await (await start({ way, reportsTo })).next()).toEqual(RIGHT);
});

/** The kernel always writes its third argument. In one step `f(x, y, x)` changes x, which the `usual` call never has. */
function passTwice({ use, cu, get, stream, replayKernel, MiB }, { name, usual }) {
  use();
  const on = stream();
  const kernels = ['slow', 'triton_poi_quick', name, 'back'].map((each) =>
    replayKernel(`${each}_huvm_replay`, { hidesErrors: true }),
  );
  const [slow, quick, twice, back] = kernels;
  let lastStamp = 2 ** 32 - 1;
  const tensor = (bytes = 8 * MiB) => ({ address: get.MemAllocAsync(bytes, on), bytes, stamp: 0 });
  const free = (...all) => all.forEach(({ address }) => cu.MemFreeAsync(address, on));
  const reads = ({ address, bytes, stamp }) => [address, bytes, stamp, 0];
  const writes = (to, stamp = lastStamp--) => [to.address, to.bytes, to.stamp, (to.stamp = stamp)];
  for (let step = 0; step < 14; step++) {
    const saved = [];
    for (let layer = 0; layer < 12; layer++) {
      const [product, output, one, two] = [tensor(), tensor(), tensor(), tensor()];
      // A fresh workspace hides that the kernel works in place, and its many sizes use up the samples of new shapes.
      const f = (a, b, out, stamp) => {
        const workspace = tensor(512 * (1 + layer));
        twice.launch(on, 0.001, reads(a), reads(b), writes(out, stamp), writes(workspace));
        free(workspace);
      };
      slow.launch(on, 0.08, writes(product));
      quick.launch(on, 0.02, writes(output), reads(product));
      f(output, product, step === 12 ? output : one);
      if (usual === 'f(x, x, y)') f(output, output, two);
      else f(output, product, output, output.stamp);
      free(one, two);
      saved.push([output, product]);
    }
    for (const tensors of saved.reverse()) {
      back.launch(on, 0.1, ...tensors.map(reads));
      free(...tensors);
    }
    cu.CtxSynchronize();
  }
  return kernels.map((kernel) => kernel.mismatches());
}

test.each([
  ['mine', 'f(x, x, y)'],
  ['nvjet_product', 'f(x, x, y)'],
  ['mine', 'f(x, y, x) that stores the same bytes'],
])('a write to an operand that %s is given twice is seen after %s', async (name, usual) => {
  const { gpu, env } = await withDaemon();
  const job = gpu.start(passTwice, { env: { ...env, HUVM_GPU_MEMORY: '140m' }, input: { name, usual } });
  expect([await job.next(), (await job.ended)[0]]).toEqual([[0, 0, 0, 0], 0]);
  if (usual === 'f(x, x, y)') expect(await job.stderr).toContain('; remade ');
});
