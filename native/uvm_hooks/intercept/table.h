// Every driver call that the hook takes over, one row each.
//
//   ONE(symbol, parameters, arguments, body)            a call with one entry point
//   TWO(symbol, suffix, parameters, arguments, body)    a call that also has a per-thread-stream entry point
//
// In a body, `real` is the driver's function, `call` is that with the job's arguments, `caller` is where it returns
// to, ON(s) is the stream that the handle `s` means at this entry point, and AS(name) is what traces call a launch that
// is not a kernel. WAITING(name) is the same for one that may wait for a later launch.
#pragma once

// clang-format off
#define HUVM_HOOKS(ONE, TWO) \
  ONE(cuGetProcAddress, (const char* name, void** function, int version, U64 flags), (name, function, version, flags), \
      substitute(call(), name, function)) \
  ONE(cuGetProcAddress_v2, (const char* name, void** function, int version, U64 flags, int* status), \
      (name, function, version, flags, status), substitute(call(), name, function)) \
  \
  ONE(cuInit, (unsigned flags), (flags), init(real, flags)) \
  ONE(cuDeviceGetCount, (int* count), (count), deviceGetCount(real, count)) \
  ONE(cuDeviceGet, (CUdevice* device, int ordinal), (device, ordinal), deviceGet(real, device, ordinal)) \
  ONE(cuCtxDestroy_v2, (CUcontext context), (context), destroyContext(call, context)) \
  ONE(cuGreenCtxCreate, (void** green, void* resources, CUdevice device, unsigned flags), \
      (green, resources, device, flags), createGreenContext(call, green, device)) \
  ONE(cuGreenCtxDestroy, (void* green), (green), destroyGreenContext(call, green)) \
  ONE(cuDevicePrimaryCtxRelease, (CUdevice device), (device), endPrimaryContext(call, device, false)) \
  ONE(cuDevicePrimaryCtxRelease_v2, (CUdevice device), (device), endPrimaryContext(call, device, false)) \
  ONE(cuDevicePrimaryCtxReset, (CUdevice device), (device), endPrimaryContext(call, device, true)) \
  ONE(cuDevicePrimaryCtxReset_v2, (CUdevice device), (device), endPrimaryContext(call, device, true)) \
  ONE(cuModuleUnload, (CUmodule module), (module), unloadModule(call, module)) \
  ONE(cuLibraryUnload, (void* library), (library), unloadLibrary(call, library)) \
  ONE(cuModuleLoad, (In out, In path), (out, path), withRoom(call)) \
  ONE(cuModuleLoadData, (In out, In image), (out, image), withRoom(call)) \
  ONE(cuModuleLoadDataEx, (In out, In image, unsigned n, In keys, In values), (out, image, n, keys, values), \
      withRoom(call)) \
  ONE(cuModuleLoadFatBinary, (In out, In image), (out, image), withRoom(call)) \
  ONE(cuModuleGetFunction, (In out, In module, In name), (out, module, name), withRoom(call)) \
  ONE(cuLibraryGetModule, (In out, In library), (out, library), withRoom(call)) \
  ONE(cuKernelGetFunction, (In out, In kernel), (out, kernel), withRoom(call)) \
  ONE(cuCtxSetLimit, (int key, Size n), (key, n), withRoom(call)) \
  \
  ONE(cuMemHostAlloc, (void** out, Size n, unsigned flags), (out, n, flags), \
      pinHost(call, out, n, (flags & CU_MEMHOSTALLOC_WRITECOMBINED) == 0)) \
  ONE(cuMemAllocHost_v2, (void** out, Size n), (out, n), pinHost(call, out, n, true)) \
  /* Reading another device's memory may have effects. */ \
  ONE(cuMemHostRegister_v2, (void* at, Size n, unsigned flags), (at, n, flags), \
      (flags & CU_MEMHOSTREGISTER_IOMEMORY) != 0 ? call() : pinHost(call, &at, n, true)) \
  ONE(cuMemFreeHost, (In at), (at), unpinHost(call, at)) \
  ONE(cuMemHostUnregister, (In at), (at), unpinHost(call, at)) \
  ONE(cuTexObjectCreate, (U64* out, In resource, In how, In view), (out, resource, how, view), \
      createTexture(call, out, resource)) \
  ONE(cuTexObjectDestroy, (U64 texture), (texture), destroyTexture(call, texture)) \
  \
  ONE(cuStreamDestroy_v2, (CUstream s), (s), destroyStream(call, s)) \
  TWO(cuEventRecord, _ptsz, (CUevent event, CUstream s), (event, s), recordEvent(call, event, ON(s))) \
  TWO(cuEventRecordWithFlags, _ptsz, (CUevent event, CUstream s, unsigned flags), (event, s, flags), \
      recordEvent(call, event, ON(s))) \
  TWO(cuStreamWaitEvent, _ptsz, (CUstream s, CUevent event, unsigned flags), (s, event, flags), \
      joinCapture(waitForEvent(call, event, ON(s)), ON(s))) \
  TWO(cuStreamBeginCapture_v2, _ptsz, (CUstream s, int mode), (s, mode), beginCapture(call, ON(s))) \
  TWO(cuStreamBeginCaptureToGraph, _ptsz, (CUstream s, CUgraph graph, In nodes, In edges, Size n, int mode), \
      (s, graph, nodes, edges, n, mode), beginCapture(call, ON(s))) \
  TWO(cuStreamEndCapture, _ptsz, (CUstream s, CUgraph* graph), (s, graph), endCapture(call, ON(s), graph)) \
  TWO(cuStreamUpdateCaptureDependencies, _ptsz, (CUstream s, In nodes, Size n, unsigned flags), (s, nodes, n, flags), \
      reorderCapture(call, ON(s))) \
  TWO(cuStreamUpdateCaptureDependencies_v2, _ptsz, (CUstream s, In nodes, In edges, Size n, unsigned flags), \
      (s, nodes, edges, n, flags), reorderCapture(call, ON(s))) \
  \
  HUVM_NODE(ONE, Memcpy, MEMCPY, (In p, CUcontext context), (p, context)) \
  HUVM_NODE(ONE, Memset, MEMSET, (In p, CUcontext context), (p, context)) \
  HUVM_NODE(ONE, BatchMemOp, BATCH_MEM_OP, (In p), (p)) \
  ONE(cuGraphExecKernelNodeSetParams, (CUgraphExec exec, CUgraphNode node, In p), (exec, node, p), \
      updateNode(call, exec, node, {CU_GRAPH_NODE_TYPE_KERNEL, p})) \
  ONE(cuGraphExecKernelNodeSetParams_v2, (CUgraphExec exec, CUgraphNode node, In p), (exec, node, p), \
      updateNode(call, exec, node, {CU_GRAPH_NODE_TYPE_KERNEL, p})) \
  ONE(cuGraphAddChildGraphNode, (In out, In graph, In after, Size n, In child), (out, graph, after, n, child), \
      withAllMapped(call)) \
  ONE(cuGraphExecChildGraphNodeSetParams, (CUgraphExec exec, CUgraphNode node, CUgraph child), (exec, node, child), \
      updateNode(call, exec, node, {CU_GRAPH_NODE_TYPE_GRAPH, &child})) \
  ONE(cuGraphClone, (In out, In graph), (out, graph), withAllMapped(call)) \
  ONE(cuGraphAddNode, (In out, In graph, In after, Size n, In p), (out, graph, after, n, p), withAllMapped(call)) \
  ONE(cuGraphAddNode_v2, (In out, In graph, In after, In edges, Size n, In p), (out, graph, after, edges, n, p), \
      withAllMapped(call)) \
  ONE(cuGraphNodeSetParams, (In node, In p), (node, p), withAllMapped(call)) \
  ONE(cuGraphExecNodeSetParams, (CUgraphExec exec, CUgraphNode node, const CUgraphNodeParams* p), (exec, node, p), \
      updateNode(call, exec, node, anyNode(p))) \
  ONE(cuGraphInstantiate, (CUgraphExec* exec, CUgraph graph, In bad, In log, Size n), (exec, graph, bad, log, n), \
      instantiate(call, exec, graph)) \
  ONE(cuGraphInstantiate_v2, (CUgraphExec* exec, CUgraph graph, In bad, In log, Size n), (exec, graph, bad, log, n), \
      instantiate(call, exec, graph)) \
  ONE(cuGraphInstantiateWithFlags, (CUgraphExec* exec, CUgraph graph, U64 flags), (exec, graph, flags), \
      instantiate(call, exec, graph, flags)) \
  /* The parameters begin with the flags. */ \
  TWO(cuGraphInstantiateWithParams, _ptsz, (CUgraphExec* exec, CUgraph graph, U64* p), (exec, graph, p), \
      instantiate(call, exec, graph, p != nullptr ? *p : 0)) \
  ONE(cuGraphExecUpdate, (CUgraphExec exec, CUgraph graph, In bad, In why), (exec, graph, bad, why), \
      updateGraph(call, exec, graph)) \
  ONE(cuGraphExecUpdate_v2, (CUgraphExec exec, CUgraph graph, In why), (exec, graph, why), updateGraph(call, exec, graph)) \
  ONE(cuGraphNodeSetEnabled, (CUgraphExec exec, In node, unsigned on), (exec, node, on), enableNode(call, exec)) \
  ONE(cuGraphExecDestroy, (CUgraphExec exec), (exec), destroyInstance(call, exec)) \
  ONE(cuGraphDestroy, (CUgraph graph), (graph), destroyGraph(call, graph)) \
  ONE(cuGraphDestroyNode, (In node), (node), destroyNode(call)) \
  ONE(cuGraphAddDependencies, (CUgraph graph, In from, In to, Size n), (graph, from, to, n), reorderGraph(call, graph)) \
  ONE(cuGraphAddDependencies_v2, (CUgraph graph, In from, In to, In edges, Size n), (graph, from, to, edges, n), \
      reorderGraph(call, graph)) \
  ONE(cuGraphRemoveDependencies, (CUgraph graph, In from, In to, Size n), (graph, from, to, n), reorderGraph(call, graph)) \
  ONE(cuGraphRemoveDependencies_v2, (CUgraph graph, In from, In to, In edges, Size n), (graph, from, to, edges, n), \
      reorderGraph(call, graph)) \
  TWO(cuGraphUpload, _ptsz, (CUgraphExec exec, CUstream s), (exec, s), withAllMapped(call)) \
  TWO(cuGraphLaunch, _ptsz, (CUgraphExec exec, CUstream s), (exec, s), launchGraph(call, exec, ON(s))) \
  \
  ONE(cuMemAlloc_v2, (Ptr* out, Size n), (out, n), \
      n < config().unpagedBelow || isNccl(caller) ? withRoom(call) : allocate(call, out, n, nullptr)) \
  ONE(cuMemAllocPitch_v2, (Ptr* out, Size* pitch, Size w, Size h, unsigned element), (out, pitch, w, h, element), \
      allocatePitch(call, out, pitch, w, h, element)) \
  ONE(cuMemAllocManaged, (Ptr* out, Size n, unsigned flags), (out, n, flags), allocateManaged(call)) \
  ONE(cuMemCreate, (Handle* out, Size n, const CUmemAllocationProp* properties, U64 flags), (out, n, properties, flags), \
      isNccl(caller) ? withRoom(call) : createFixed(real, out, n, properties, flags)) \
  ONE(cuMemRetainAllocationHandle, (Handle* out, In at), (out, at), retainFixed(call, out, at)) \
  ONE(cuMemRelease, (Handle memory), (memory), releaseFixed(call, memory)) \
  ONE(cuMemMap, (Ptr at, Size n, Size offset, Handle memory, U64 flags), (at, n, offset, memory, flags), \
      mapFixed(call, at, memory)) \
  ONE(cuMemUnmap, (Ptr at, Size n), (at, n), unmapFixed(call, at, n)) \
  TWO(cuMemAllocAsync, _ptsz, (Ptr* out, Size n, CUstream s), (out, n, s), allocate(call, out, n, ON(s))) \
  TWO(cuMemAllocFromPoolAsync, _ptsz, (Ptr* out, Size n, CUmemoryPool pool, CUstream s), (out, n, pool, s), \
      allocate(call, out, n, ON(s), pool)) \
  ONE(cuMemFree_v2, (Ptr at), (at), release(call, at, nullptr)) \
  TWO(cuMemFreeAsync, _ptsz, (Ptr at, CUstream s), (at, s), release(call, at, ON(s))) \
  /* A pool's properties begin like an allocation's. */ \
  ONE(cuMemPoolCreate, (CUmemoryPool* pool, const CUmemAllocationProp* properties), (pool, properties), \
      createPool(call, pool, properties)) \
  ONE(cuMemPoolDestroy, (CUmemoryPool pool), (pool), destroyPool(call, pool)) \
  ONE(cuDeviceSetMemPool, (CUdevice device, CUmemoryPool pool), (device, pool), setCurrentPool(call, device, pool)) \
  ONE(cuMemSetMemPool, (CUmemLocation* where, int type, CUmemoryPool pool), (where, type, pool), \
      setCurrentPoolAt(call, where, type, pool)) \
  ONE(cuMemPoolTrimTo, (CUmemoryPool pool, Size keep), (pool, keep), trimPool(call, pool, keep)) \
  ONE(cuMemPoolSetAccess, (CUmemoryPool pool, const CUmemAccessDesc* whom, Size n), (pool, whom, n), \
      grantPool(call, pool, {whom, n})) \
  ONE(cuCtxEnablePeerAccess, (CUcontext peer, unsigned flags), (peer, flags), grantContext(call, peer)) \
  ONE(cuMemPoolGetAttribute, (CUmemoryPool pool, int key, void* value), (pool, key, value), \
      getPoolAttribute(call, pool, key, value)) \
  ONE(cuMemPoolSetAttribute, (CUmemoryPool pool, int key, void* value), (pool, key, value), \
      setPoolAttribute(call, pool, key)) \
  ONE(cuMemGetInfo_v2, (Size* free, Size* total), (free, total), getMemoryInfo(call, free, total)) \
  ONE(cuMemGetAddressRange_v2, (Ptr* base, Size* n, Ptr at), (base, n, at), getAddressRange(call, base, n, at)) \
  ONE(cuPointerGetAttribute, (void* value, int key, Ptr at), (value, key, at), \
      getPointerAttributes([&](Ptr about) { return real(value, key, about); }, 1, &key, &value, at)) \
  ONE(cuPointerGetAttributes, (unsigned n, int* keys, void** values, Ptr at), (n, keys, values, at), \
      getPointerAttributes([&](Ptr about) { return real(n, keys, values, about); }, n, keys, values, at)) \
  ONE(cuIpcGetMemHandle, (CUipcMemHandle* handle, Ptr at), (handle, at), share(call, at, "by CUDA IPC")) \
  ONE(cuMemGetHandleForAddressRange, (In handle, Ptr at, Size n, int type, U64 flags), (handle, at, n, type, flags), \
      share(call, at, "with another device")) \
  \
  TWO(cuLaunchKernel, _ptsz, (CUfunction f, HUVM_GRID(unsigned), CUstream s, void** args, void** extra), \
      (f, HUVM_GRID(), s, args, extra), launchKernel(call, {HUVM_GRID(), ON(s), nullptr, 0}, f, args, extra)) \
  TWO(cuLaunchCooperativeKernel, _ptsz, (CUfunction f, HUVM_GRID(unsigned), CUstream s, void** args), \
      (f, HUVM_GRID(), s, args), launchKernel(call, {HUVM_GRID(), ON(s), nullptr, 0}, f, args, nullptr, true)) \
  TWO(cuLaunchKernelEx, _ptsz, (const CUlaunchConfig* config, CUfunction f, void** args, void** extra), \
      (config, f, args, extra), launchKernelEx(real, perThread, config, f, args, extra)) \
  \
  HUVM_COPY(TWO, cuMemcpy, , memcpy, (Ptr to, Ptr from, Size n), (to, from, n), copyAny) \
  HUVM_COPY(TWO, cuMemcpyPeer, , memcpyPeer, (Ptr to, CUcontext there, Ptr from, CUcontext here, Size n), \
            (to, there, from, here, n), copyOnCard) \
  HUVM_COPY(TWO, cuMemcpyHtoD, _v2, memcpyHtoD, (Ptr to, In from, Size n), (to, from, n), upload) \
  HUVM_COPY(TWO, cuMemcpyDtoH, _v2, memcpyDtoH, (void* to, Ptr from, Size n), (to, from, n), download) \
  HUVM_COPY(TWO, cuMemcpyDtoD, _v2, memcpyDtoD, (Ptr to, Ptr from, Size n), (to, from, n), copyOnCard) \
  TWO(cuMemcpyDtoA_v2, _ptds, (CUarray to, Size at, Ptr from, Size n), (to, at, from, n), \
      readAt(call, ON(nullptr), AS(memcpyDtoA), from)) \
  TWO(cuMemcpyAtoD_v2, _ptds, (Ptr to, CUarray from, Size at, Size n), (to, from, at, n), \
      writeValues(call, ON(nullptr), AS(memcpyAtoD), &to, sizeof to)) \
  HUVM_SHAPED_COPY(TWO, cuMemcpy2D, _v2, CUDA_MEMCPY2D) \
  HUVM_SHAPED_COPY(TWO, cuMemcpy3D, _v2, CUDA_MEMCPY3D) \
  /* CUDA_MEMCPY3D_PEER has the same layout. */ \
  HUVM_SHAPED_COPY(TWO, cuMemcpy3DPeer, , CUDA_MEMCPY3D) \
  TWO(cuMemcpy2DUnaligned_v2, _ptds, (const CUDA_MEMCPY2D* copy), (copy), \
      copyShaped(call, ON(nullptr), AS(memcpy), copy)) \
  HUVM_MEMSET(TWO, 8, unsigned char) \
  HUVM_MEMSET(TWO, 16, unsigned short) \
  HUVM_MEMSET(TWO, 32, unsigned) \
  HUVM_VALUE(TWO, cuStreamWaitValue32, unsigned, readAt(call, ON(s), WAITING(memWait), at)) \
  HUVM_VALUE(TWO, cuStreamWaitValue64, U64, readAt(call, ON(s), WAITING(memWait), at)) \
  HUVM_VALUE(TWO, cuStreamWriteValue32, unsigned, writeValues(call, ON(s), AS(memOp), &at, sizeof at)) \
  HUVM_VALUE(TWO, cuStreamWriteValue64, U64, upload(call, ON(s), AS(memOp), at, &v, sizeof v)) \
  \
  TWO(cuStreamBatchMemOp, _ptsz, (CUstream s, unsigned n, In ops, unsigned flags), (s, n, ops, flags), \
      writeValues(call, ON(s), WAITING(memWait), ops, n * sizeof(CUstreamBatchMemOpParams))) \
  TWO(cuStreamBatchMemOp_v2, _ptsz, (CUstream s, unsigned n, In ops, unsigned flags), (s, n, ops, flags), \
      writeValues(call, ON(s), WAITING(memWait), ops, n * sizeof(CUstreamBatchMemOpParams))) \
  TWO(cuMemcpyBatchAsync, _ptsz, (HUVM_BATCH, Size* failed, CUstream s), (to, from, sizes, n, how, at, m, failed, s), \
      copyBatch({to, from, sizes, n, how, at, m}, ON(s), AS(memcpyBatch), failed, [&](const CopyBatch& b) { \
        return real(b.to, b.from, b.sizes, b.count, b.attributes, b.firsts, b.attributeCount, failed, s); })) \
  TWO(cuMemcpyBatchAsync_v2, _ptsz, (HUVM_BATCH, CUstream s), (to, from, sizes, n, how, at, m, s), \
      copyBatch({to, from, sizes, n, how, at, m}, ON(s), AS(memcpyBatch), nullptr, [&](const CopyBatch& b) { \
        return real(b.to, b.from, b.sizes, b.count, b.attributes, b.firsts, b.attributeCount, s); })) \
  TWO(cuMemcpy3DBatchAsync, _ptsz, (Size n, In ops, Size* failed, U64 flags, CUstream s), (n, ops, failed, flags, s), \
      writeValues(call, ON(s), AS(memcpyBatch), ops, n * sizeof(CUDA_MEMCPY3D_BATCH_OP))) \
  TWO(cuMemcpy3DBatchAsync_v2, _ptsz, (Size n, In ops, U64 flags, CUstream s), (n, ops, flags, s), \
      writeValues(call, ON(s), AS(memcpyBatch), ops, n * sizeof(CUDA_MEMCPY3D_BATCH_OP))) \
  TWO(cuMemBatchDecompressAsync, _ptsz, (In ops, Size n, unsigned flags, Size* failed, CUstream s), \
      (ops, n, flags, failed, s), touchAll(call, ON(s), AS(decompress)))

// Families of rows.
#define HUVM_GRID(type) type gx, type gy, type gz, type bx, type by, type bz, type shared
#define HUVM_BATCH \
  const Ptr* to, const Ptr* from, const Size* sizes, Size n, const CUmemcpyAttributes* how, const Size* at, Size m
#define HUVM_UNWRAP(...) __VA_ARGS__
#define HUVM_NODE(ONE, Type, TYPE, parameters, arguments) \
  ONE(cuGraphAdd##Type##Node, (In out, In graph, In after, Size n, HUVM_UNWRAP parameters), \
      (out, graph, after, n, HUVM_UNWRAP arguments), withAllMapped(call)) \
  ONE(cuGraph##Type##NodeSetParams, (In node, In p), (node, p), withAllMapped(call)) \
  ONE(cuGraphExec##Type##NodeSetParams, (CUgraphExec exec, CUgraphNode node, HUVM_UNWRAP parameters), \
      (exec, node, HUVM_UNWRAP arguments), updateNode(call, exec, node, {CU_GRAPH_NODE_TYPE_##TYPE, p}))
#define HUVM_COPY(TWO, symbol, version, kind, parameters, arguments, serve) \
  TWO(symbol##version, _ptds, parameters, arguments, serve(call, ON(nullptr), AS(kind), to, from, n)) \
  TWO(symbol##Async##version, _ptsz, (HUVM_UNWRAP parameters, CUstream s), (HUVM_UNWRAP arguments, s), \
      serve(Call(Express(call, ON(s), to, from, n)), ON(s), AS(kind), to, from, n))
#define HUVM_SHAPED_COPY(TWO, symbol, version, Shape) \
  TWO(symbol##version, _ptds, (const Shape* copy), (copy), copyShaped(call, ON(nullptr), AS(memcpy), copy)) \
  TWO(symbol##Async##version, _ptsz, (const Shape* copy, CUstream s), (copy, s), \
      copyShaped(call, ON(s), AS(memcpy), copy))
#define HUVM_SET(bits, stream) \
  ((bits) == 8 ? setBytes(call, stream, AS(memset), to, v, n) : writeAt(call, stream, AS(memset), to))
#define HUVM_MEMSET(TWO, bits, Value) \
  TWO(cuMemsetD##bits##_v2, _ptds, (Ptr to, Value v, Size n), (to, v, n), HUVM_SET(bits, ON(nullptr))) \
  TWO(cuMemsetD##bits##Async, _ptsz, (Ptr to, Value v, Size n, CUstream s), (to, v, n, s), HUVM_SET(bits, ON(s))) \
  TWO(cuMemsetD2D##bits##_v2, _ptds, (Ptr to, Size pitch, Value v, Size w, Size h), (to, pitch, v, w, h), \
      writeAt(call, ON(nullptr), AS(memset), to)) \
  TWO(cuMemsetD2D##bits##Async, _ptsz, (Ptr to, Size pitch, Value v, Size w, Size h, CUstream s), \
      (to, pitch, v, w, h, s), writeAt(call, ON(s), AS(memset), to))
#define HUVM_VALUE(TWO, symbol, Value, body) \
  TWO(symbol, _ptsz, (CUstream s, Ptr at, Value v, unsigned flags), (s, at, v, flags), body) \
  TWO(symbol##_v2, _ptsz, (CUstream s, Ptr at, Value v, unsigned flags), (s, at, v, flags), body)
// clang-format on
