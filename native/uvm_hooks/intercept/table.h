// Every driver call that the hook takes over, one row each.
//
//   ONE(symbol, parameters, arguments, body)            a call with one entry point
//   TWO(symbol, suffix, parameters, arguments, body)    a call that also has a per-thread-stream entry point
//
// In a body, `real` is the driver's function, `call` is that with the job's arguments, `caller` is where it returns
// to, ON(s) is the stream that the handle `s` means at this entry point, and AS(name) is what traces call a launch that
// is not a kernel.
#pragma once

// clang-format off
#define HUVM_HOOKS(ONE, TWO) \
  ONE(cuGetProcAddress, (const char* name, void** function, int version, U64 flags), (name, function, version, flags), \
      substitute(call(), function)) \
  ONE(cuGetProcAddress_v2, (const char* name, void** function, int version, U64 flags, int* status), \
      (name, function, version, flags, status), substitute(call(), function)) \
  \
  ONE(cuInit, (unsigned flags), (flags), init(real, flags)) \
  ONE(cuDeviceGetCount, (int* count), (count), deviceGetCount(real, count)) \
  ONE(cuDeviceGet, (CUdevice* device, int ordinal), (device, ordinal), deviceGet(real, device, ordinal)) \
  ONE(cuCtxDestroy_v2, (CUcontext context), (context), destroyContext(call, context)) \
  ONE(cuDevicePrimaryCtxRelease, (CUdevice device), (device), endPrimaryContext(call, device, false)) \
  ONE(cuDevicePrimaryCtxRelease_v2, (CUdevice device), (device), endPrimaryContext(call, device, false)) \
  ONE(cuDevicePrimaryCtxReset, (CUdevice device), (device), endPrimaryContext(call, device, true)) \
  ONE(cuDevicePrimaryCtxReset_v2, (CUdevice device), (device), endPrimaryContext(call, device, true)) \
  ONE(cuModuleUnload, (CUmodule module), (module), (forgetKernelHandles(), call())) \
  ONE(cuLibraryUnload, (void* library), (library), (forgetKernelHandles(), call())) \
  ONE(cuStreamDestroy_v2, (CUstream s), (s), destroyStream(call, s)) \
  TWO(cuStreamBeginCapture_v2, _ptsz, (CUstream s, int mode), (s, mode), beginCapture(call)) \
  TWO(cuStreamBeginCaptureToGraph, _ptsz, (CUstream s, CUgraph graph, In nodes, In edges, Size n, int mode), \
      (s, graph, nodes, edges, n, mode), beginCapture(call)) \
  TWO(cuStreamEndCapture, _ptsz, (CUstream s, CUgraph* graph), (s, graph), endCapture(call, ON(s))) \
  \
  ONE(cuMemAlloc_v2, (Ptr* out, Size n), (out, n), allocateFor(caller, call, out, n)) \
  ONE(cuMemAllocPitch_v2, (Ptr* out, Size* pitch, Size w, Size h, unsigned element), (out, pitch, w, h, element), \
      allocatePitch(call, out, pitch, w, h, element)) \
  ONE(cuMemAllocManaged, (Ptr* out, Size n, unsigned flags), (out, n, flags), allocateManaged(call)) \
  ONE(cuMemCreate, (In out, Size n, const CUmemAllocationProp* properties, U64 flags), (out, n, properties, flags), \
      createMemory(caller, call, properties)) \
  TWO(cuMemAllocAsync, _ptsz, (Ptr* out, Size n, CUstream s), (out, n, s), allocate(call, out, n, ON(s))) \
  TWO(cuMemAllocFromPoolAsync, _ptsz, (Ptr* out, Size n, CUmemoryPool pool, CUstream s), (out, n, pool, s), \
      allocate(call, out, n, ON(s), pool)) \
  ONE(cuMemFree_v2, (Ptr at), (at), release(call, at, nullptr)) \
  TWO(cuMemFreeAsync, _ptsz, (Ptr at, CUstream s), (at, s), release(call, at, ON(s))) \
  /* A pool's properties begin like an allocation's. */ \
  ONE(cuMemPoolCreate, (CUmemoryPool* pool, const CUmemAllocationProp* properties), (pool, properties), \
      createPool(call, pool, properties)) \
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
  ONE(cuIpcGetMemHandle, (CUipcMemHandle* handle, Ptr at), (handle, at), getIpcHandle(call, at)) \
  \
  TWO(cuLaunchKernel, _ptsz, (CUfunction f, HUVM_GRID(unsigned), CUstream s, void** args, void** extra), \
      (f, HUVM_GRID(), s, args, extra), launchKernel(call, ON(s), f, args, extra)) \
  TWO(cuLaunchCooperativeKernel, _ptsz, (CUfunction f, HUVM_GRID(unsigned), CUstream s, void** args), \
      (f, HUVM_GRID(), s, args), launchKernel(call, ON(s), f, args, nullptr)) \
  TWO(cuLaunchKernelEx, _ptsz, (const CUlaunchConfig* config, CUfunction f, void** args, void** extra), \
      (config, f, args, extra), launchKernelEx(real, perThread, config, f, args, extra)) \
  TWO(cuGraphLaunch, _ptsz, (CUgraphExec graph, CUstream s), (graph, s), touchAll(call, ON(s), AS(graph))) \
  \
  HUVM_COPY(TWO, cuMemcpy, , memcpy, (Ptr to, Ptr from, Size n), (to, from, n), copyAny) \
  HUVM_COPY(TWO, cuMemcpyPeer, , memcpyPeer, (Ptr to, CUcontext there, Ptr from, CUcontext here, Size n), \
            (to, there, from, here, n), copyOnCard) \
  HUVM_COPY(TWO, cuMemcpyHtoD, _v2, memcpyHtoD, (Ptr to, In from, Size n), (to, from, n), upload) \
  HUVM_COPY(TWO, cuMemcpyDtoH, _v2, memcpyDtoH, (void* to, Ptr from, Size n), (to, from, n), download) \
  HUVM_COPY(TWO, cuMemcpyDtoD, _v2, memcpyDtoD, (Ptr to, Ptr from, Size n), (to, from, n), copyOnCard) \
  TWO(cuMemcpyDtoA_v2, _ptds, (CUarray to, Size at, Ptr from, Size n), (to, at, from, n), \
      touch(call, ON(nullptr), AS(memcpyDtoA), {from})) \
  TWO(cuMemcpyAtoD_v2, _ptds, (Ptr to, CUarray from, Size at, Size n), (to, from, at, n), \
      touch(call, ON(nullptr), AS(memcpyAtoD), {to})) \
  HUVM_SHAPED_COPY(TWO, cuMemcpy2D, _v2, CUDA_MEMCPY2D) \
  HUVM_SHAPED_COPY(TWO, cuMemcpy3D, _v2, CUDA_MEMCPY3D) \
  /* CUDA_MEMCPY3D_PEER has the same layout. */ \
  HUVM_SHAPED_COPY(TWO, cuMemcpy3DPeer, , CUDA_MEMCPY3D) \
  TWO(cuMemcpy2DUnaligned_v2, _ptds, (const CUDA_MEMCPY2D* copy), (copy), \
      touchWithin(call, ON(nullptr), AS(memcpy), copy, sizeof *copy)) \
  HUVM_MEMSET(TWO, 8, unsigned char) \
  HUVM_MEMSET(TWO, 16, unsigned short) \
  HUVM_MEMSET(TWO, 32, unsigned) \
  HUVM_VALUE(TWO, cuStreamWaitValue32, unsigned) \
  HUVM_VALUE(TWO, cuStreamWaitValue64, U64) \
  HUVM_VALUE(TWO, cuStreamWriteValue32, unsigned) \
  HUVM_VALUE(TWO, cuStreamWriteValue64, U64) \
  \
  TWO(cuStreamBatchMemOp, _ptsz, (CUstream s, unsigned n, In ops, unsigned flags), (s, n, ops, flags), \
      touchWithin(call, ON(s), AS(memOp), ops, n * kBatchMemOpBytes)) \
  TWO(cuStreamBatchMemOp_v2, _ptsz, (CUstream s, unsigned n, In ops, unsigned flags), (s, n, ops, flags), \
      touchWithin(call, ON(s), AS(memOp), ops, n * kBatchMemOpBytes)) \
  TWO(cuMemcpyBatchAsync, _ptsz, (In to, In from, In sizes, Size n, In keys, In at, Size m, Size* failed, CUstream s), \
      (to, from, sizes, n, keys, at, m, failed, s), touchAll(call, ON(s), AS(memcpyBatch))) \
  TWO(cuMemcpyBatchAsync_v2, _ptsz, (In to, In from, In sizes, Size n, In keys, In at, Size m, CUstream s), \
      (to, from, sizes, n, keys, at, m, s), touchAll(call, ON(s), AS(memcpyBatch))) \
  TWO(cuMemcpy3DBatchAsync, _ptsz, (Size n, In ops, Size* failed, U64 flags, CUstream s), (n, ops, failed, flags, s), \
      touchAll(call, ON(s), AS(memcpyBatch))) \
  TWO(cuMemcpy3DBatchAsync_v2, _ptsz, (Size n, In ops, U64 flags, CUstream s), (n, ops, flags, s), \
      touchAll(call, ON(s), AS(memcpyBatch))) \
  TWO(cuMemBatchDecompressAsync, _ptsz, (In ops, Size n, unsigned flags, Size* failed, CUstream s), \
      (ops, n, flags, failed, s), touchAll(call, ON(s), AS(decompress)))

// Families of rows.
#define HUVM_GRID(type) type gx, type gy, type gz, type bx, type by, type bz, type shared
#define HUVM_UNWRAP(...) __VA_ARGS__
#define HUVM_COPY(TWO, symbol, version, kind, parameters, arguments, serve) \
  TWO(symbol##version, _ptds, parameters, arguments, serve(call, ON(nullptr), AS(kind), to, from, n)) \
  TWO(symbol##Async##version, _ptsz, (HUVM_UNWRAP parameters, CUstream s), (HUVM_UNWRAP arguments, s), \
      serve(call, ON(s), AS(kind), to, from, n))
#define HUVM_SHAPED_COPY(TWO, symbol, version, Shape) \
  TWO(symbol##version, _ptds, (const Shape* copy), (copy), touchWithin(call, ON(nullptr), AS(memcpy), copy, sizeof *copy)) \
  TWO(symbol##Async##version, _ptsz, (const Shape* copy, CUstream s), (copy, s), \
      touchWithin(call, ON(s), AS(memcpy), copy, sizeof *copy))
#define HUVM_MEMSET(TWO, bits, Value) \
  TWO(cuMemsetD##bits##_v2, _ptds, (Ptr to, Value v, Size n), (to, v, n), touch(call, ON(nullptr), AS(memset), {to})) \
  TWO(cuMemsetD##bits##Async, _ptsz, (Ptr to, Value v, Size n, CUstream s), (to, v, n, s), \
      touch(call, ON(s), AS(memset), {to})) \
  TWO(cuMemsetD2D##bits##_v2, _ptds, (Ptr to, Size pitch, Value v, Size w, Size h), (to, pitch, v, w, h), \
      touch(call, ON(nullptr), AS(memset), {to})) \
  TWO(cuMemsetD2D##bits##Async, _ptsz, (Ptr to, Size pitch, Value v, Size w, Size h, CUstream s), \
      (to, pitch, v, w, h, s), touch(call, ON(s), AS(memset), {to}))
#define HUVM_VALUE(TWO, symbol, Value) \
  TWO(symbol, _ptsz, (CUstream s, Ptr at, Value v, unsigned flags), (s, at, v, flags), touch(call, ON(s), AS(memOp), {at})) \
  TWO(symbol##_v2, _ptsz, (CUstream s, Ptr at, Value v, unsigned flags), (s, at, v, flags), \
      touch(call, ON(s), AS(memOp), {at}))
// clang-format on
