// Graphs that name more than the budget of 32 MiB.
import { describe, expect, test } from 'vitest';
import { boot } from '../emulator/machine.js';
import { hooked, MACHINE, standIn } from './support.js';

test.each([
  ['goes node by node', false, 1],
  ['runs whole once it has been updated', true, 16],
])('a graph that names more than the budget %s', async (_, updates, widest) => {
  const daemon = await standIn();
  const wrong = await boot(MACHINE).run(
    ({ use, cu, alloc, stream, capture, instantiate, nodesOf, replayKernel, MiB }, updates) => {
      use();
      const [kernel, streams, bytes] = [replayKernel(), [stream(), stream()], 4 * MiB];
      const blocks = Array.from({ length: 16 }, () => alloc(bytes));
      const pass = (order, from, to) =>
        order.forEach((block) => kernel.launch(streams[0], 1, [block, bytes, from, to]));
      pass(blocks, 0, 1);
      cu.CtxSynchronize();
      const graph = capture(streams[0], () => (pass(blocks, 1, 2), pass(blocks.toReversed(), 2, 1)));
      const exec = instantiate(graph);
      // Launches of one graph never overlap, whatever their streams.
      const launchTwice = () => streams.forEach((on) => cu.GraphLaunch(exec, on));
      if (updates)
        cu.GraphExecKernelNodeSetParams_v2(exec, nodesOf(graph)[0], kernel.nodeParams(1, [blocks[0], bytes, 1, 2]));
      cu.GraphDestroy(graph);
      for (let round = 0; round < 3; round++) launchTwice();
      cu.CtxSynchronize();
      cu.GraphExecDestroy(exec);
      return kernel.mismatches();
    },
    { env: hooked({ ...daemon.env, HUVM_LOCKSTEP: '2' }), input: updates },
  );
  expect(wrong).toBe(0);
  const { records } = await daemon.heard();
  expect(Math.max(...records.map((record) => (record.type === 'launch' ? record.names.length : 0)))).toBe(widest);
});

test('a graph that fails half way stops the job', async () => {
  const job = boot(MACHINE).start(
    ({ use, cu, alloc, stream, capture, instantiate, replayKernel, MiB }) => {
      use();
      const [kernel, on, bytes] = [replayKernel(), stream(), 4 * MiB];
      const blocks = Array.from({ length: 16 }, () => alloc(bytes));
      const graph = capture(on, () => {
        for (const block of blocks) kernel.launch(on, 1, [block, bytes, 0, 1]);
        cu.MemsetD16Async(blocks[0], 0, 4, on);
      });
      cu.GraphLaunch(instantiate(graph), on);
    },
    { env: hooked(), fail: [{ call: 'cuMemsetD16Async', nth: 2, error: 999 }] },
  );
  expect((await job.ended)[0]).toBe(70);
  expect(await job.stderr).toMatch(/failed half way, with CUDA error 999/);
});

describe('a graph that goes node by node', () => {
  /** Captures `body` after kernels that make the graph too wide, and launches it twice. */
  async function unrolled(body) {
    const daemon = await standIn();
    const seen = await boot(MACHINE).run(
      (gpu, text) => {
        const { use, cu, alloc, stream, capture, instantiate, replayKernel, MiB } = gpu;
        use();
        const [kernel, on, bytes] = [replayKernel(), stream(), 4 * MiB];
        const blocks = Array.from({ length: 12 }, () => alloc(bytes));
        /** Pushes all else off the card. */
        const sweep = (to = on) => blocks.forEach((block) => kernel.launch(to, 0, [block, bytes, 0, 1]));
        sweep();
        const { captured, edit, before, launched, after } = (0, eval)(text)(gpu, { kernel, on, bytes, sweep });
        const graph = capture(on, () => (sweep(), captured()));
        edit?.(graph);
        const exec = instantiate(graph);
        const results = [1, 2].map(() => {
          before?.();
          cu.GraphLaunch(exec, on);
          launched?.();
          sweep();
          cu.CtxSynchronize();
          return after?.();
        });
        cu.CtxSynchronize();
        return { results, wrong: kernel.mismatches() };
      },
      { env: hooked({ ...daemon.env, HUVM_LOCKSTEP: '2' }), input: body.toString() },
    );
    const { records } = await daemon.heard();
    const widest = Math.max(...records.map((record) => (record.type === 'launch' ? record.names.length : 0)));
    return { ...seen, widest, emptied: records.filter(({ type }) => type === 'emptied').length };
  }

  test('keeps the clusters of its kernels', async () => {
    const seen = await unrolled(({ alloc, replayKernel }, { kernel, on, bytes }) => {
      const [clustered, block] = [replayKernel('clustered_huvm_replay'), alloc(bytes)];
      return {
        before: () => kernel.launch(on, 0, [block, bytes, 0, 3]),
        captured: () => clustered.launchInClusters(on, 0, [block, bytes, 3, 4]),
        after: () => kernel.launch(on, 0, [block, bytes, 4, 0]),
      };
    });
    expect(seen).toMatchObject({ wrong: 0, widest: 1 });
  });

  test('makes copies and memsets of each shape', async () => {
    const seen = await unrolled(({ cu, get, alloc, read, peek, words }, { on, bytes }) => {
      const [first, second, pinned] = [alloc(bytes), alloc(bytes), get.MemHostAlloc(16, 0)];
      const side = (address, pitch) => [0, 0, 4, 0, address, 0, pitch];
      return {
        captured() {
          cu.MemsetD8Async(first, 1, 32, on);
          cu.MemsetD16Async(first, 0x302, 2, on);
          cu.MemsetD32Async(first + 4, 0x7060504, 1, on);
          cu.MemsetD2D8Async(first + 8, 8, 9, 1, 2, on);
          cu.MemcpyDtoHAsync_v2(pinned, first, 16, on);
          cu.MemcpyHtoDAsync_v2(second, pinned, 16, on);
          cu.Memcpy2DAsync_v2(words(...side(first + 8, 8), ...side(second + 16, 2), 2, 2), on);
        },
        after: () => [read(second, 20).toString('hex'), peek(pinned + 8) > 0],
      };
    });
    expect(seen.results[1]).toEqual(['0203020304050607090101010101010109010901', true]);
    expect(seen.widest).toBe(2);
  });

  test('runs whole if it copies from pageable memory', async () => {
    const seen = await unrolled(({ cu, alloc, words }, { on, bytes }) => {
      const [block, source] = [alloc(bytes), words(5)];
      return { captured: () => cu.MemcpyHtoDAsync_v2(block, source, 8, on), after: () => source.length };
    });
    expect(seen.widest).toBe(13);
  });

  test('discards a temporary only after what another stream has captured before its free', async () => {
    const seen = await unrolled(({ cu, get, stream }, { kernel, on, bytes, sweep }) => {
      const [other, event] = [stream(), get.EventCreate(2)];
      const follow = (later, earlier) => (cu.EventRecord(event, earlier), cu.StreamWaitEvent(later, event, 0));
      return {
        captured() {
          const temporary = get.MemAllocAsync(bytes, on);
          kernel.launch(on, 0, [temporary, bytes, 0, 5]);
          follow(other, on);
          sweep(other);
          kernel.launch(other, 0, [temporary, bytes, 5, 0]);
          cu.MemFreeAsync(temporary, on);
          follow(on, other);
        },
      };
    });
    expect(seen).toMatchObject({ wrong: 0, widest: 1 });
    expect(seen.emptied).toBeGreaterThan(2);
  });

  test('keeps a temporary of a stream whose dependencies were updated before the first allocation', async () => {
    const seen = await unrolled(({ cu, get, stream }, { kernel, on, bytes, sweep }) => {
      const [other, event] = [stream(), get.EventCreate(2)];
      return {
        captured() {
          cu.StreamUpdateCaptureDependencies_v2(on, 0, 0, 0, 0);
          const temporary = get.MemAllocAsync(bytes, on);
          kernel.launch(on, 0, [temporary, bytes, 0, 5]);
          cu.EventRecord(event, on);
          cu.StreamWaitEvent(other, event, 0);
          sweep();
          kernel.launch(on, 0, [temporary, bytes, 5, 0]);
          cu.MemFreeAsync(temporary, on);
        },
      };
    });
    expect(seen).toMatchObject({ wrong: 0, widest: 1 });
  });

  test('keeps a temporary if the job has destroyed the node before its free', async () => {
    const seen = await unrolled(({ cu, get, nodesOf }, { kernel, on, bytes, sweep }) => ({
      captured() {
        const temporary = get.MemAllocAsync(bytes, on);
        kernel.launch(on, 0, [temporary, bytes, 0, 5]);
        const later = get.MemAllocAsync(bytes, on);
        sweep();
        kernel.launch(on, 0, [temporary, bytes, 5, 0]);
        kernel.launch(on, 0, [later, bytes, 0, 6]);
        for (const each of [temporary, later]) cu.MemFreeAsync(each, on);
      },
      edit: (graph) => cu.GraphDestroyNode(nodesOf(graph).at(-1)),
    }));
    expect(seen).toMatchObject({ wrong: 0, widest: 1 });
  });

  test('keeps its memory until it has run, though the job destroys it at once', async () => {
    const wrong = await boot(MACHINE).run(
      async ({ use, cu, get, alloc, stream, capture, instantiate, replayKernel, MiB }) => {
        use();
        const [kernel, on, other, bytes] = [replayKernel(), stream(), stream(), 4 * MiB];
        const blocks = Array.from({ length: 12 }, () => alloc(bytes));
        const graph = capture(on, () => {
          for (const block of blocks) kernel.launch(on, 0, [block, bytes, 0, 1]);
          const small = get.MemAllocAsync(4096, on);
          kernel.launch(on, 500);
          kernel.launch(on, 0, [small, 4096, 0, 5]);
          cu.MemFreeAsync(small, on);
        });
        const exec = instantiate(graph);
        cu.GraphDestroy(graph);
        // The first launches have trials and scans, which make the host wait.
        for (let round = 0; round < 3; round++) {
          cu.CtxSynchronize();
          cu.GraphLaunch(exec, on);
        }
        cu.GraphExecDestroy(exec);
        // The driver lets go of a graph on a thread of its own.
        await new Promise((resolve) => setTimeout(resolve, 100));
        const later = get.MemAllocAsync(4096, other);
        kernel.launch(other, 0, [later, 4096, 0, 9]);
        for (const each of [other, on]) cu.StreamSynchronize(each);
        kernel.launch(other, 0, [later, 4096, 9, 0]);
        cu.CtxSynchronize();
        return kernel.mismatches();
      },
      { env: hooked() },
    );
    expect(wrong).toBe(0);
  });

  test('is destroyed without a wait for what was queued after it', async () => {
    const wrong = await boot(MACHINE).run(
      ({ use, cu, get, alloc, stream, capture, instantiate, exported, replayKernel, MiB }) => {
        use();
        const [kernel, on, other, bytes] = [replayKernel(), stream(), stream(), 4 * MiB];
        const blocks = Array.from({ length: 12 }, () => alloc(bytes));
        const semaphore = get.MemHostAlloc(32, 0);
        cu.Memcpy(semaphore, Buffer.alloc(32), 32);
        const graph = capture(on, () => blocks.forEach((block) => kernel.launch(on, 0, [block, bytes, 0, 1])));
        const exec = instantiate(graph);
        for (let round = 0; round < 3; round++) cu.GraphLaunch(exec, on);
        cu.LaunchHostFunc(on, exported('sem_wait', 'libc.so.6'), semaphore);
        cu.GraphExecDestroy(exec);
        cu.LaunchHostFunc(other, exported('sem_post', 'libc.so.6'), semaphore);
        cu.CtxSynchronize();
        return kernel.mismatches();
      },
      { env: hooked() },
    );
    expect(wrong).toBe(0);
  });

  test('does not block behind a wait that the job ends only after the launch', async () => {
    const seen = await unrolled(({ cu, alloc, stream, words }, { on, bytes }) => {
      const [block, flag, other, pageable] = [alloc(bytes), alloc(8), stream(), words(0)];
      return {
        captured: () => (cu.MemsetD8Async(block, 7, 1, on), cu.MemcpyDtoHAsync_v2(pageable, block, 1, on)),
        before: () => (cu.MemcpyHtoD_v2(flag, words(0), 8), cu.StreamWaitValue32_v2(on, flag, 1, 0)),
        launched: () => cu.StreamWriteValue32_v2(other, flag, 1, 0),
        after: () => Number(pageable[0]),
      };
    });
    expect(seen).toMatchObject({ wrong: 0, results: [7, 7] });
  });

  test('keeps what the job puts in memory that the graph allocates and never frees', async () => {
    const seen = await unrolled(({ get }, { kernel, on, bytes, sweep }) => {
      let input = 0;
      return {
        before: () => kernel.launch(on, 0, [input, bytes, 0, 5]),
        captured() {
          input = get.MemAllocAsync(bytes, on);
          sweep();
          kernel.launch(on, 0, [input, bytes, 5, 6]);
        },
      };
    });
    expect(seen).toMatchObject({ wrong: 0, widest: 1, emptied: 0 });
  });
});

test("a graph keeps its temporary while another thread launches one that holds the temporary's address", async () => {
  const seen = await boot(MACHINE).run(
    async ({ use, cu, get, load, alloc, stream, capture, instantiate, replayKernel, MiB }) => {
      const context = use();
      const [kernel, on, other, bytes] = [replayKernel(), stream(), stream(), 8 * MiB];
      const [weights, own] = [Array.from({ length: 5 }, () => alloc(bytes)), alloc(512)];
      let scratch = 0;
      const wide = instantiate(
        capture(on, () => {
          scratch = get.MemAllocAsync(bytes, on);
          kernel.launch(on, 0, [scratch, bytes, 0, 7]);
          for (let nth = 0; nth < 200; nth++) kernel.launch(on, 0, [weights[nth % 5], bytes, 0, 1]);
          kernel.launch(on, 0, [scratch, bytes, 7, 8]);
          cu.MemFreeAsync(scratch, on);
        }),
      );
      const small = instantiate(capture(other, () => kernel.launch(other, 0, [own, 512, 0, 1], [scratch, 0, 0, 0])));
      const onThread = (signature, ...values) =>
        new Promise((resolve) =>
          load('libcuda.so.1')
            .func(signature)
            .async(...values, (_, result) => resolve(result)),
        );
      const results = new Set([await onThread('int cuCtxSetCurrent(int64_t)', context)]);
      for (let round = 0; round < 10; round++) {
        let isLaunched = false;
        onThread('int cuGraphLaunch(int64_t, int64_t)', wide, on).then((result) => {
          results.add(result);
          isLaunched = true;
        });
        while (!isLaunched) {
          cu.GraphLaunch(small, other);
          await new Promise((resolve) => setTimeout(resolve, 1));
        }
        cu.CtxSynchronize();
      }
      return [[...results], kernel.mismatches()];
    },
    { env: hooked({ UV_THREADPOOL_SIZE: '1' }) },
  );
  expect(seen).toEqual([[0], 0]);
});
