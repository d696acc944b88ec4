// Pointers that no scan finds: a kernel has written them to memory that the job maps itself.
import { expect, test } from 'vitest';
import { boot } from '../emulator/machine.js';
import { hooked, MACHINE, sharedLibrary } from './support.js';

/** Has a kernel follow such a pointer to an evicted block, after what `before` says. */
function hide(gpu, { before, nccl }) {
  const { use, cu, get, load, alloc, mapped, device, stream, capture, instantiate, nodesOf, replayKernel, MiB } = gpu;
  const context = use();
  const [plain, publish] = ['', '_publish'].map((end) => replayKernel(`huvm_replay${end}`));
  const follow = replayKernel(`${before.prefix ?? ''}huvm_replay_indirect`);
  const [on, bytes, small] = [stream(), 4 * MiB, alloc(8)];
  const table = mapped(2 * MiB, device(0));
  const [block, ...others] = Array.from({ length: 13 }, () => alloc(bytes));
  publish.launch(on, 0, [table, 0, 0, 0], [block, 0, 0, 0]);
  for (const address of [block, ...others, ...others])
    plain.launch(on, 0, [address, bytes, 0, address === block ? 1 : 9]);
  cu.CtxSynchronize();
  const entry = [table, bytes, 1, 2];
  const passTrial = () => follow.launch(on, 0);
  const graphOf = (kernel, ...entries) => capture(on, () => kernel.launch(on, 0, ...entries));
  const ways = {
    nothing: () => {},
    'a namesake': () => replayKernel('huvm_replay_indirect').launch(on, 0),
    'a relative': () => replayKernel(`${before.relative}huvm_replay_indirect`).launch(on, 0),
    'another graph': () => {
      cu.GraphLaunch(instantiate(graphOf(plain)), on);
      cu.GraphLaunch(instantiate(graphOf(follow, entry)), on);
    },
    'a swapped node': () => {
      const graph = graphOf(plain);
      const exec = instantiate(graph);
      cu.GraphLaunch(exec, on);
      cu.GraphExecKernelNodeSetParams_v2(exec, nodesOf(graph)[0], follow.nodeParams(0, entry));
      cu.GraphLaunch(exec, on);
    },
    'a captured memset': () => capture(on, () => cu.MemsetD8Async(small, 0, 8, on)),
    'a memset node': () => get.GraphAddMemsetNode(get.GraphCreate(0), 0, 0, gpu.memsetParams(small, 0, 8), context),
    'frames given back': () => {
      for (const address of others) cu.MemFree_v2(address);
      load(nccl).func('int allocate(long)')(24 * MiB);
    },
  };
  if (before.passes) passTrial();
  ways[before.way]();
  if (!/graph|swapped/.test(before.way)) follow.launch(on, 0, entry);
  cu.CtxSynchronize();
  return follow.mismatches();
}

test.each([
  ['nothing', /huvm_replay_indirect used memory .*--mode in-place/],
  ['a namesake', /huvm_replay_indirect used memory/],
  ['another graph', /graph used memory .* huvm_replay_indirect\n/],
  ['a swapped node', /graph used memory .* huvm_replay_indirect\n/],
])('the trial stops the job and names the kernel, after %s', async (way, message) => {
  const job = boot(MACHINE).start(hide, { env: hooked(), input: { before: { way } } });
  expect(await job.stderr).toMatch(message);
  expect((await job.ended)[0]).toBe(70);
});

test.each([
  ['nvjet_tst_128x64_h_', 'nvjet_tst_256x128_v_', true],
  ['nvjet_tst_128x64_h_', 'nvjet_tst_128x64_h_ptr_', false],
  ['own_128x64_', 'own_256x128_', false],
])('whether the trial of %s stands for that of %s, as the docs say', async (relative, prefix, stands) => {
  const input = { before: { way: 'a relative', relative, prefix } };
  const { stderr } = boot(MACHINE).start(hide, { env: hooked(), input });
  expect((await stderr).includes('huvm_replay_indirect used memory')).toBe(!stands);
});

test('an unmapping that fails does not let a kernel through its trial', async () => {
  const fail = [{ call: 'cuMemUnmap', nth: 1, onwards: true, error: 999 }];
  const job = boot(MACHINE).start(hide, { env: hooked(), input: { before: { way: 'nothing' } }, fail });
  expect(await job.stderr).toMatch(/cuLaunchKernel returned 999/);
});

test('a kernel that has passed its trial is caught by --mode check alone, as the docs say', async () => {
  const start = (mode: string) =>
    boot(MACHINE).start(hide, {
      env: hooked({ HUVM_MODE: mode }),
      input: { before: { way: 'a memset node', passes: true } },
    });
  expect(await start('paged').next()).toBeGreaterThan(0);
  expect((await start('check').ended)[0]).toBe(70);
  expect(await start('in-place').next()).toBe(0);
});

async function onCrowdedCard(before: object) {
  const machine = boot(MACHINE);
  await machine.start(({ use, alloc, tell, pause, MiB }) => (use(), alloc(192 * MiB), tell(), pause())).next();
  const source = `extern "C" int cuMemAlloc_v2(long*, long);
    extern "C" int allocate(long bytes) { long address = 0; return cuMemAlloc_v2(&address, bytes); }`;
  const input = { before, nccl: sharedLibrary('libnccl.so.2', source) };
  return machine.start(hide, { env: hooked({ HUVM_GPU_MEMORY: '64m' }), input });
}

test('a job that pages only because its card is crowded is stopped at the first launch too', async () => {
  expect(await (await onCrowdedCard({ way: 'nothing' })).stderr).toMatch(/huvm_replay_indirect used memory/);
});

test.each(['a captured memset', 'a memset node', 'frames given back'])(
  'what has left a crowded card stays concealed after %s',
  async (way) => {
    expect(await (await onCrowdedCard({ way, passes: true })).stderr).toMatch(/it is not mapped[^]*returned 700/);
  },
);
