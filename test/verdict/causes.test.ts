// For each cause: the verdict names it, its estimate is near the speed on the emulated clock, and its remedy helps.
import { expect, test } from 'vitest';
import { mean } from '../../src/bench/measure.js';
import { replayerCommand } from '../../src/bench/workloads.js';
import { GiB, MiB } from '../../src/sizes.js';
import { boundMs } from '../../src/trace/bound.js';
import { readTrace } from '../../src/trace/read.js';
import { speedIn } from '../../src/verdict/verdict.js';
import { boot } from '../emulator/machine.js';
import { hooked, MACHINE } from '../hook/support.js';
import { remakableTrace, scratchFile, smallTrace } from '../support/replays.js';
import { HUVM, machineFile, server } from '../support/server.js';

const ONE_CARD = { gpus: [{ memory: '16g', hostRate: '25GB' }], nvlink: undefined };
const TWO_CARDS = { gpus: [{ count: 2, memory: '16g', hostRate: '25GB' }] };

/** A machine with a daemon, on which a trace is replayed under `huvm run`. */
async function machineFor(trace: string, machine: object, ...options: string[]) {
  const site = await server({}, machineFile(machine));
  const nativeMs = boundMs(readTrace(trace), Infinity, 1);
  function replay(flags: string, env = {}) {
    const command = [
      HUVM,
      'run',
      '--host-memory=16g',
      ...flags.split(' '),
      '--',
      ...replayerCommand(trace, ...options),
    ];
    const { status, stdout, stderr } = site.run(command, { HUVM_LOCKSTEP: '1', ...env });
    expect(status, stderr).toBe(0);
    const speed = nativeMs / mean(JSON.parse(stdout).stepMs);
    // A job that fits is told nothing.
    expect(Math.abs((speedIn(stderr) ?? 1) - speed), stderr).toBeLessThan(0.1);
    return { speed, stderr, remedy: (pattern: RegExp) => pattern.exec(stderr)![0] };
  }
  return { ...site, replay };
}

const repeating = (setup: string[], step: string[]): string =>
  scratchFile('job.trace', [...setup, 'mark repeat', 'mark step', ...step].join('\n'));

test('the link is full, and the budget that is named ends that', async () => {
  const { replay } = await machineFor(smallTrace(), ONE_CARD);
  const slow = replay('--gpu-memory 256m');
  expect(slow.stderr).toMatch(/^huvm: peak 816 MiB .*: the PCIe link is full: .*would hold all of it\)$/m);
  expect(slow.speed).toBeLessThan(0.8);
  expect(replay(slow.remedy(/--gpu-memory \S+/))).toMatchObject({ stderr: '', speed: expect.closeTo(1, 1) });
});

test("a job that waits, and has PyTorch's own allocator, hears of the other one", async () => {
  const slowWith = async (allocator: string) =>
    (await machineFor(smallTrace(), ONE_CARD, `--allocator=${allocator}`)).replay('--gpu-memory 256m').stderr;
  expect(await slowWith('segments')).toMatch(/\(--allocator stream-ordered is faster .*; otherwise --gpu-memory/);
  expect(await slowWith('plain')).toMatch(/ \(--gpu-memory \S+ would hold all of it\)/);
});

test('a few long waits among many short launches are not missed', async () => {
  const weights = [1, 2, 3];
  const short = (id: number) => [`alloc 0 ${id} ${2 * MiB}`, `launch 0 ${id} short 5`, `free 0 ${id}`];
  const trace = repeating(
    weights.map((id) => `alloc 0 ${id} ${GiB}`),
    weights.flatMap((id) => [
      `launch 0 ${id} long 100`,
      ...Array.from({ length: 1000 }, (_, nth) => short(1000 * id + nth)).flat(),
    ]),
  );
  const { replay } = await machineFor(trace, ONE_CARD, '--warmup=8');
  expect(replay('--gpu-memory 1536m --recompute off').speed).toBeLessThan(0.3);
});

test('there are no peers: the verdict says why, and what lets the job borrow', async () => {
  const { replay, run } = await machineFor(smallTrace(), TWO_CARDS);
  const hidden = replay('--gpu-memory 256m --gpu 0 --donor-gpus none');
  expect(hidden.stderr).toContain('it has no peers, since GPU 1 is hidden from it');
  expect(replay('--gpu-memory 256m --no-borrow').stderr).toContain(
    'since it runs with --no-borrow (leave that flag out)',
  );
  run([HUVM, 'drain', '1']);
  const drained = replay('--gpu-memory 256m');
  expect(drained.stderr).toContain('it has no peers, since GPU 1 does not lend: it is drained');
  run([HUVM, ...drained.remedy(/undrain \d/).split(' ')]);
  const { speed } = replay(`--gpu-memory 256m --gpu 0 ${hidden.remedy(/--donor-gpus \d/)}`);
  expect(speed).toBeGreaterThan(Math.max(hidden.speed, drained.speed) + 0.2);
});

test('there is no plan, because of the policy', async () => {
  const { replay } = await machineFor(smallTrace(), ONE_CARD);
  const slow = replay('--gpu-memory 512m', { HUVM_POLICY: 'demand' });
  expect(slow.stderr).toContain('it has no plan, since HUVM_POLICY is demand (unset HUVM_POLICY)');
  expect(replay('--gpu-memory 512m').speed).toBeGreaterThan(slow.speed + 0.1);
});

test('there is no plan, because no step repeats', async () => {
  const blocks = Array.from({ length: 16 }, (_, id) => `alloc 0 ${id} ${64 * MiB}`);
  let seed = 1;
  const draw = (below: number) => (seed = (seed * 48271) % (2 ** 31 - 1)) % below;
  const launches = Array.from({ length: 1500 }, () => `launch 0 ${draw(16)} kernel${draw(50)} 1000`);
  const { replay } = await machineFor(scratchFile('t.trace', [...blocks, ...launches].join('\n')), ONE_CARD);
  const slow = replay('--gpu-memory 512m');
  expect(slow.stderr).toContain('it has no plan, since its steps have not repeated');
  expect(replay(slow.remedy(/--gpu-memory \S+/)).speed).toBeGreaterThan(slow.speed + 0.2);
});

test('one allocation is used in place: the job hears of it once while it runs, and again as it ends', async () => {
  const trace = repeating([`alloc 0 1 ${10 * GiB}`], Array(200).fill('launch 0 1 step 2500'));
  const { replay } = await machineFor(trace, ONE_CARD, '--warmup=8', '--repeats=2');
  const slow = replay('--gpu-memory 7.7g');
  const verdict = `about \\d% of native speed: one allocation of 10.0 GiB is larger than the budget of 7.7 GiB, so it is used over PCIe \\(--gpu-memory \\S+ would hold it\\)`;
  expect(slow.stderr).toMatch(RegExp(`^huvm: ${verdict}\nhuvm: peak 10.0 GiB .*; ${verdict}\n$`));
  expect(replay(slow.remedy(/--gpu-memory \S+/)).speed).toBeGreaterThan(0.95);
});

test('the overflow is used in place, because of the mode', async () => {
  const ids = Array.from({ length: 12 }, (_, id) => id);
  const trace = repeating(
    ids.map((id) => `alloc 0 ${id} ${256 * MiB}`),
    ids.map((id) => `launch 0 ${id} pass 100`),
  );
  const { replay } = await machineFor(trace, TWO_CARDS, '--warmup=600');
  const slow = replay('--gpu-memory 2g --mode in-place');
  expect(slow.stderr).toContain(
    '--mode in-place moves nothing, so the overflow is used over PCIe (leave that flag out',
  );
  expect(replay('--gpu-memory 2g').speed).toBeGreaterThan(2 * slow.speed);
});

test('what the job maps itself is used in place', async () => {
  const { socket, onMachine } = await server();
  async function run(budget: string) {
    const job = boot(MACHINE).start(
      ({ use, cu, mapped, device, replayKernel, MiB }) => {
        use();
        const [kernel, bytes] = [replayKernel(), 8 * MiB];
        const buffers = Array.from({ length: 6 }, () => mapped(bytes, device(0)));
        for (let pass = 0; pass < 50; pass++) for (const at of buffers) kernel.launch(0, 0.003, [at, bytes, 0, 0]);
        cu.CtxSynchronize();
      },
      { env: hooked({ ...onMachine(), HUVM_SOCKET: socket, HUVM_LOCKSTEP: '1', HUVM_GPU_MEMORY: budget }) },
    );
    return job.stderr;
  }
  const stderr = await run('32m');
  expect(stderr).toMatch(/about \d% of native speed: 32 MiB that the job maps itself cannot be paged/);
  expect(await run(/(?<=--gpu-memory )\S+/.exec(stderr)![0])).toBe('');
});

test('remaking takes the time', async () => {
  const { replay } = await machineFor(remakableTrace(24, 400), ONE_CARD);
  const slow = replay('--gpu-memory 1650m');
  expect(slow.stderr).toMatch(/: it spends \d+% of its time remaking blocks/);
  expect(replay(`${slow.remedy(/--gpu-memory \S+/)}`).speed).toBeGreaterThan(slow.speed + 0.04);
});

test("the GPU waits for the hook's own work", async () => {
  const blocks = Array.from({ length: 40 }, (_, id) => `alloc 0 ${id} ${2 * MiB}`);
  const fills = blocks.map((_, id) => `launch 0 ${id} fill 1`);
  const trace = repeating([...blocks, ...fills], Array(8000).fill('launch 0 0,1,2,3,4,5,6,7 tiny 0.1'));
  const { run } = await machineFor(trace, ONE_CARD);
  // The CPU's time is real, so this runs out of lockstep, and has no emulated speed to hold the estimate against.
  const replay = (flags) =>
    run([HUVM, 'run', ...flags.split(' '), '--', ...replayerCommand(trace, '--repeats=20')]).stderr;
  const stderr = replay('--gpu-memory 64m');
  expect(stderr).toContain("the GPU waits for huvm's work on each launch");
  expect(replay(/--gpu-memory \S+/.exec(stderr)![0])).toBe('');
});

test('a neighbour holds the card, until it is suspended', async () => {
  const { replay, job, run } = await machineFor(smallTrace(), {
    gpus: [{ memory: '1152m', hostRate: '25GB' }],
    nvlink: undefined,
  });
  const neighbour = await job(0, 448);
  const slow = replay('--gpu 0');
  expect(slow.stderr).toMatch(
    /: a neighbour holds 4\d\d MiB of the card, which leaves it 5\d\d MiB for a peak of 816 MiB/,
  );
  expect(slow.remedy(/suspend \d+/)).toBe(`suspend ${neighbour.child.pid}`);
  expect(run([HUVM, ...slow.remedy(/suspend \d+/).split(' ')]).status).toBe(0);
  expect(replay('--gpu 0').speed).toBeGreaterThan(slow.speed + 0.05);
});
