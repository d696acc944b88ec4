// A small network's training, made of the emulator's kernels, for the tests of remaking. It is sent to its process as
// text (see test/emulator/machine.ts). Each layer has a slow kernel and then a quick one, whose output is worth dropping.
export function train(gpu, { steps = 14, layers = 12, ...quirks }) {
  const { use, cu, get, load, words, read, peek, stream, capture, instantiate, replayKernel, tell, pause, MiB } = gpu;
  use();
  const [BLOCK, PAGE] = [8 * MiB, MiB / 4];
  const kernels = new Map();
  let lastStamp = 2 ** 32 - 1;
  let launches = 0;
  const on = quirks.inGraph ? stream() : 0;

  const allocator = quirks.reportsTo
    ? segmentAllocator()
    : { take: (bytes) => get.MemAllocAsync(bytes, on), give: (address) => cu.MemFreeAsync(address, on) };
  const tensor = (bytes = BLOCK) => ({ address: allocator.take(bytes), bytes, stamp: 0 });
  const free = (...tensors) => tensors.forEach(({ address }) => allocator.give(address));
  const reads = ({ address, bytes, stamp }) => [address, bytes, stamp, 0];
  const writes = (to, stamp = lastStamp--) => [to.address, to.bytes, to.stamp, (to.stamp = stamp)];
  /** As an elementwise kernel is given a tensor that it changes in place. */
  const shows = ({ address }) => [address, 0, 0, 0];
  function kernel(name) {
    const options = { hidesErrors: true, sharedBytes: 96 << 10 };
    return kernels.get(name) ?? kernels.set(name, replayKernel(`${name}_huvm_replay`, options)).get(name);
  }
  const launch = (name, ms, ...entries) => kernel(name).launch(on, ms, ...entries);
  const quick = quirks.quickName ?? '_ZN2at6native4norm';

  const gaps = [];
  const weights = Array.from(
    { length: layers },
    () => (quirks.gaps && gaps.push(tensor(2 * MiB)), tensor(quirks.weightBytes ?? 2 * MiB)),
  );
  free(...gaps);
  const counter = quirks.countsIn === 'pinned' ? { address: get.MemHostAlloc(8, 0) } : tensor(8);
  cu.MemcpyHtoD_v2(counter.address, words(0), 8);
  const workspace = tensor(1024);
  cu.MemsetD8Async(workspace.address, 0, workspace.bytes, on);
  const scribbled = quirks.scribbles && tensor(2 * MiB);
  for (const weight of weights) launch('_ZN2at6native4fill', 0.01, writes(weight));

  /** As PyTorch's own: a tensor of up to 2 MiB shares a segment, and the lowest free place is used first. */
  function segmentAllocator() {
    const report = load(process.env.LD_PRELOAD).func(quirks.reportsTo, 'void', [
      'long',
      'long',
      'long',
      'long',
      'short',
    ]);
    const [spare, sizes, segments] = [{ 4096: [], [2 * MiB]: [], [4 * MiB]: [], [BLOCK]: [] }, new Map(), []];
    return {
      take(wanted) {
        const bytes = [4096, 2 * MiB, 4 * MiB, BLOCK].find((size) => size >= wanted);
        if (spare[bytes].length === 0) {
          const count = Math.min(512, BLOCK / bytes);
          const segment = get.MemAlloc_v2(count * bytes);
          spare[bytes] = Array.from({ length: count }, (_, nth) => segment + nth * bytes);
          segments.push([...spare[bytes]]);
        }
        const address = spare[bytes].sort((a, b) => a - b).shift();
        sizes.set(address, bytes);
        report(address, bytes, 0, 0, 0);
        return address;
      },
      give(address) {
        report(address, -sizes.get(address), 0, 0, 0);
        spare[sizes.get(address)].push(address);
      },
      report: (address, bytes) => report(address, bytes, 0, 0, 0),
      /** As `empty_cache` does. */
      freeEmptySegments() {
        for (const places of segments.splice(0)) {
          const list = spare[sizes.get(places[0])];
          if (places.every((place) => list.includes(place))) {
            for (const place of places) list.splice(list.indexOf(place), 1);
            cu.MemFree_v2(places[0]);
          } else {
            segments.push(places);
          }
        }
      },
    };
  }

  function normalize(input, step) {
    const [output, scale] = [tensor(), tensor(step >= quirks.spillsFrom ? 128 : 64)];
    launch('_ZN2at6native6reduce', 0.01, writes(scale), reads(input));
    // The pages beyond the length keep whatever the memory held.
    if (step >= quirks.fillsPartFrom) output.bytes = PAGE * (1 + ((7 * launches) % 31));
    const entries = [writes(output), reads(input), reads(scale)];
    // It then counts in its input, and the output is the same whatever it finds there.
    const isLate = ++launches > quirks.writesInputAfter;
    if (quirks.writesInputAfter) entries.unshift([input.address, 8, 0, isLate ? 1 : 0]);
    if (isLate) entries[2][2] = input.stamp = 0;
    if (quirks.showsOutput) entries.push(shows(output));
    const mask = quirks.dropout && tensor(2 * MiB);
    if (mask) entries.push(writes(mask));
    // It is always given its workspace, and writes there only for the sizes that come late.
    if (quirks.spillsFrom) entries.push([workspace.address, 8, 0, step >= quirks.spillsFrom ? launches : 0]);
    if (scribbled) entries.push([scribbled.address, scribbled.bytes, 0, lastStamp--]);
    if (quirks.countsIn === 'secret') {
      // It finds one mismatch, and counts that at an address that is not among its arguments.
      kernel(quick).countMismatchesAt(counter.address);
      launch(quick, 0.02, ...entries, [workspace.address, 8, 7, 0]);
    } else if (quirks.countsIn) {
      launch(`${quick}_count`, 0.02, [counter.address, 8, 0, 1], ...entries);
    } else if (quirks.relative) {
      // Both are given the workspace, and only the late one writes there.
      const isRelative = step >= 12;
      launch(isRelative ? quirks.relative : quick, 0.02, ...entries, [
        workspace.address,
        8,
        0,
        isRelative ? launches : 0,
      ]);
    } else {
      launch(quick, 0.02, ...entries);
    }
    const changes = quirks.changesIn?.includes(step) ?? true;
    if (quirks.inPlace) launch(quirks.inPlace, 0.01, changes ? writes(output) : reads(output), shows(output));
    free(scale);
    return mask ? [output, mask] : [output];
  }

  /** A copy that writes every byte of its output, whose size is at first a multiple of 16. */
  function clone(input, step) {
    const output = tensor(BLOCK - PAGE + (step >= 12 ? 4 : 32));
    cu.MemcpyDtoDAsync_v2(output.address, input.address, output.bytes, on);
    return [{ ...output, stamp: input.stamp, bytes: BLOCK - PAGE }];
  }

  /** Copies the start of its input, or for some layers a tensor that has no data yet, as `torch.empty(n).clone()` does. */
  function cloneOrEmpty(input) {
    const [output, bytes] = [tensor(), quirks.emptyBytes];
    const source = ++launches % 3 === 0 ? tensor(bytes) : input;
    cu.MemcpyDtoDAsync_v2(output.address, source.address, bytes, on);
    if (source !== input) free(source);
    return [{ ...output, stamp: source.stamp, bytes }];
  }

  function forward(step) {
    const saved = [];
    const sources = quirks.refillsFromWeight ? [reads(weights[0])] : [];
    if (quirks.refills) {
      const zeros = tensor(4096);
      for (const name of ['_ZN2at6native4fill', quirks.refills]) launch(name, 0.01, writes(zeros, 5), ...sources);
      free(zeros);
    }
    for (const weight of weights) {
      const [product, cast] = [tensor(), tensor(quirks.reportsTo ? 4096 : 2 * MiB)];
      launch('slow', 0.08, writes(product), ...(saved.at(-1)?.slice(0, 1).map(reads) ?? []));
      launch('_ZN2at6native4cast', 0.005, writes(cast), reads(weight));
      // This one is freed at once, so whatever is made from it needs scratch.
      const biased = tensor();
      const more = (quirks.biasReadsAll ? weights : quirks.biasReadsWeight ? [weight] : []).map(reads);
      launch('_ZN2at6native4bias', 0.01, writes(biased), reads(product), reads(cast), ...more);
      const last = quirks.emptyBytes ? cloneOrEmpty : quirks.clones ? clone : normalize;
      saved.push([...last(biased, step), product]);
      if (quirks.refills && step === 12 && saved.length === 10) {
        launch(quirks.refills, 0.01, writes(saved.at(-1)[0]), ...sources);
      }
      free(cast, ...(quirks.keepsInputs ? [] : [biased]));
      if (quirks.keepsInputs) saved.at(-1).push(biased);
    }
    return saved;
  }

  // While the learning rate is 0, it writes the bytes that were there.
  const update = (weight, step) =>
    launch(
      '_ZN2at6native9optimizer',
      0.005,
      writes(weight, step < (quirks.idleSteps ?? 0) ? weight.stamp : lastStamp--),
    );

  /** It is given the weight's start less some padding, which lies in a gap or in the weight before. */
  function updatePadded(weight, layer) {
    if (!quirks.gaps && layer % 2 === 0) return;
    launch('padded', 0.005, [weight.address - PAGE, PAGE + weight.bytes, 0, lastStamp--]);
    weight.stamp = 0;
    if (!quirks.gaps) weights[layer - 1].stamp = 0;
  }

  /** Their segments go back to the driver before the next launch. */
  function replaceWeights() {
    free(...weights);
    allocator.freeEmptySegments();
    weights.forEach((_, layer) => (weights[layer] = tensor(2 * MiB)));
    for (const weight of weights) launch('_ZN2at6native4fill', 0.01, writes(weight));
  }

  /** New weights take the places of some, and are written while the first stream is still busy. */
  function replaceOnOtherStream() {
    const [other, layers] = [stream(), [...weights.keys()].filter((layer) => layer % 4 === 1)];
    cu.CtxSynchronize();
    launch('slow', 50);
    free(...layers.map((layer) => weights[layer]));
    launch('slow', 0.01);
    for (const layer of layers) cu.MemcpyHtoDAsync_v2((weights[layer] = tensor(2 * MiB)).address, words(0), 8, other);
    cu.StreamSynchronize(other);
  }

  function updateThroughTable(weight) {
    cu.MemcpyHtoD_v2(workspace.address, words(weight.address), 8);
    launch('indirect', 0.005, [workspace.address, ...writes(weight).slice(1)]);
  }

  /** A small tensor is cut from each input's segment, which a graph keeps from being discarded. */
  function shareInputs(saved) {
    const other = stream();
    instantiate(capture(other, () => kernel('slow').launch(other, 0.01)));
    for (const { address } of saved.map((tensors) => tensors.pop())) {
      allocator.report(address, -BLOCK);
      allocator.report(address, 4096);
      launch('_ZN2at6native4fill', 0.01, [address, 4096, 0, lastStamp--]);
      allocator.report(address, -4096);
      allocator.report(address, BLOCK);
      allocator.give(address);
    }
  }

  function backward(saved, step, retains = false) {
    for (const [layer, tensors] of [...saved.entries()].reverse()) {
      // It leaves other bytes in the frames for the next step's copies to find.
      const gradients = quirks.clones ? [tensor()] : [];
      launch('back', 0.1, reads(weights[layer]), ...tensors.map(reads), ...gradients.map((each) => writes(each)));
      free(...gradients);
      if (!retains) free(...tensors);
      if (quirks.updatesInBackward && !retains) update(weights[layer], step);
    }
  }

  /** A graph's stamps never change, so its optimizer writes the bytes that were there. */
  function trainInGraph() {
    const step = () => {
      backward(forward(0), 0);
      weights.forEach((weight) => update(weight, -1));
    };
    for (let warmUp = 0; warmUp < 3; warmUp++) step();
    const graph = capture(on, step);
    const exec = instantiate(graph);
    cu.GraphDestroy(graph);
    for (let launched = 0; launched < steps; launched++) {
      cu.GraphLaunch(exec, on);
      cu.CtxSynchronize();
    }
  }

  if (quirks.inGraph) trainInGraph();
  for (let step = 0; step < steps && !quirks.inGraph; step++) {
    const saved = forward(step);
    const upset = step === steps - 2 ? quirks.upset : undefined;
    if (upset === 'exception') {
      free(...saved.flat().reverse());
      continue;
    }
    if (upset === 'early update') weights.forEach((weight) => update(weight, step));
    if (upset === 'padded update') weights.forEach(updatePadded);
    if (upset === 'weights replaced') replaceWeights();
    if (upset === 'other stream') replaceOnOtherStream();
    if (upset === 'table update') weights.forEach(updateThroughTable);
    if (upset === 'inputs shared') shareInputs(saved);
    if (upset === 'all freed') {
      free(...weights, ...saved.flat());
      allocator.freeEmptySegments();
      tell();
      pause();
      break;
    }
    if (upset === 'inputs freed') for (const tensors of saved) free(tensors.pop());
    if (upset === 'unload') {
      cu.CtxSynchronize();
      cu.ModuleUnload(kernels.get(quick).module);
      kernels.set('unloaded', kernels.get(quick)).delete(quick);
    }
    if (upset === 'lower limit') cu.FuncSetAttribute(kernel(quick).handle, 8, 0);
    if (upset === 'wait') cu.StreamWaitValue32_v2(0, kernels.get(quick).errors + 8, 0, 0);
    if (upset === 'pause') {
      cu.CtxSynchronize();
      tell();
      pause();
    }
    if (quirks.retains) backward(saved, step, true);
    backward(saved, step);
    if (upset === 'lower limit') cu.FuncSetAttribute(kernel(quick).handle, 8, 96 << 10);
    if (!quirks.updatesInBackward) weights.forEach((weight) => update(weight, step));
    cu.CtxSynchronize();
    if (quirks.asksForMore && step === steps - 3) {
      tell();
      if (pause() === '+') step--;
    }
  }

  const word =
    quirks.countsIn === 'pinned' ? peek(counter.address) : Number(read(counter.address, 8).readBigUInt64LE());
  const count = quirks.countsIn === 'secret' ? word : word / 2 ** 32;
  const wrong = [...kernels.values()].reduce((total, each) => total + each.mismatches(), 0);
  return { wrong, extraCounts: quirks.countsIn ? count - launches : 0 };
}
