#include "emulator/driver/copy.h"
#include "emulator/driver/entry.h"

namespace huvm::emulator {
namespace {

using std::size_t;

Side onDevice(CUdeviceptr address) { return {address, CU_MEMORYTYPE_DEVICE}; }
Side onHost(const void* pointer) { return {addressOf(pointer), CU_MEMORYTYPE_HOST}; }

Side inContext(Side side, CUcontext handle) {
  if (side.type == CU_MEMORYTYPE_HOST) return side;
  side.context = &driver().context(handle);
  require(side.context->charge.has_value(), "the context was destroyed", CUDA_ERROR_INVALID_CONTEXT);
  return side;
}

void copy2D(const CUDA_MEMCPY2D& c, Form form, CUstream stream) {
  copy(pitched(c.dstMemoryType, c.dstHost, c.dstDevice, c.dstY * c.dstPitch + c.dstXInBytes, c.dstPitch, 0),
       pitched(c.srcMemoryType, c.srcHost, c.srcDevice, c.srcY * c.srcPitch + c.srcXInBytes, c.srcPitch, 0),
       {c.WidthInBytes, c.Height}, form, stream);
}

/// CUDA_MEMCPY3D_PEER is the same, with contexts in the reserved fields.
void copy3D(const CUDA_MEMCPY3D& c, bool peer, Form form, CUstream stream) {
  Side to = targetOf(c);
  Side from = sourceOf(c);
  if (peer) {
    to = inContext(to, static_cast<CUcontext>(c.reserved1));
    from = inContext(from, static_cast<CUcontext>(c.reserved0));
  }
  copy(to, from, {c.WidthInBytes, c.Height, c.Depth}, form, stream);
}

Side rows(CUdeviceptr address, size_t pitch) { return {address, CU_MEMORYTYPE_DEVICE, pitch}; }

}  // namespace

// Most calls come in two forms. `action` is an expression of `form` and `stream`.
#define HUVM_BOTH_FORMS(syncSymbol, asyncSymbol, action, ...)          \
  HUVM_STREAM_CALL(syncSymbol, _ptds, __VA_ARGS__) {                   \
    const Form form = Form::kSync;                                     \
    CUstream stream = nullptr;                                         \
    action;                                                            \
  }                                                                    \
  HUVM_STREAM_CALL(asyncSymbol, _ptsz, __VA_ARGS__, CUstream stream) { \
    const Form form = Form::kAsync;                                    \
    action;                                                            \
  }

// clang-format off
HUVM_BOTH_FORMS(cuMemcpy, cuMemcpyAsync,
  copy({to}, {from}, {bytes}, form, stream),
  CUdeviceptr to, CUdeviceptr from, size_t bytes)
HUVM_BOTH_FORMS(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2,
  copy(onDevice(to), onHost(from), {bytes}, form, stream),
  CUdeviceptr to, const void* from, size_t bytes)
HUVM_BOTH_FORMS(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2,
  copy(onHost(to), onDevice(from), {bytes}, form, stream),
  void* to, CUdeviceptr from, size_t bytes)
HUVM_BOTH_FORMS(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2,
  copy(onDevice(to), onDevice(from), {bytes}, form, stream),
  CUdeviceptr to, CUdeviceptr from, size_t bytes)
HUVM_BOTH_FORMS(cuMemcpyPeer, cuMemcpyPeerAsync,
  copy(inContext(onDevice(to), toContext), inContext(onDevice(from), fromContext), {bytes}, form, stream),
  CUdeviceptr to, CUcontext toContext, CUdeviceptr from, CUcontext fromContext, size_t bytes)
HUVM_BOTH_FORMS(cuMemcpy2D_v2, cuMemcpy2DAsync_v2,
  copy2D(given(description), form, stream),
  const CUDA_MEMCPY2D* description)
HUVM_BOTH_FORMS(cuMemcpy3D_v2, cuMemcpy3DAsync_v2,
  copy3D(given(description), false, form, stream),
  const CUDA_MEMCPY3D* description)
HUVM_BOTH_FORMS(cuMemcpy3DPeer, cuMemcpy3DPeerAsync,
  copy3D(given(description), true, form, stream),
  const CUDA_MEMCPY3D* description)

HUVM_BOTH_FORMS(cuMemsetD8_v2, cuMemsetD8Async,
  fill(onDevice(to), value, sizeof value, {count}, form, stream),
  CUdeviceptr to, std::uint8_t value, size_t count)
HUVM_BOTH_FORMS(cuMemsetD16_v2, cuMemsetD16Async,
  fill(onDevice(to), value, sizeof value, {count}, form, stream),
  CUdeviceptr to, std::uint16_t value, size_t count)
HUVM_BOTH_FORMS(cuMemsetD32_v2, cuMemsetD32Async,
  fill(onDevice(to), value, sizeof value, {count}, form, stream),
  CUdeviceptr to, std::uint32_t value, size_t count)
HUVM_BOTH_FORMS(cuMemsetD2D8_v2, cuMemsetD2D8Async,
  fill(rows(to, pitch), value, sizeof value, {width, height}, form, stream),
  CUdeviceptr to, size_t pitch, std::uint8_t value, size_t width, size_t height)
HUVM_BOTH_FORMS(cuMemsetD2D16_v2, cuMemsetD2D16Async,
  fill(rows(to, pitch), value, sizeof value, {width, height}, form, stream),
  CUdeviceptr to, size_t pitch, std::uint16_t value, size_t width, size_t height)
HUVM_BOTH_FORMS(cuMemsetD2D32_v2, cuMemsetD2D32Async,
  fill(rows(to, pitch), value, sizeof value, {width, height}, form, stream),
  CUdeviceptr to, size_t pitch, std::uint32_t value, size_t width, size_t height)
// clang-format on

HUVM_STREAM_CALL(cuMemcpyBatchAsync_v2, _ptsz, const CUdeviceptr* to, const CUdeviceptr* from, const size_t* sizes,
                 size_t count, const CUmemcpyAttributes* attributes, const size_t* firsts, size_t attributeCount,
                 CUstream stream) {
  require(to != nullptr && from != nullptr && sizes != nullptr && attributes != nullptr, "an array is null");
  const std::span starts(&given(firsts), attributeCount);
  require(!starts.empty() && starts.front() == 0 && starts.back() < count &&
              std::ranges::adjacent_find(starts, std::greater_equal()) == starts.end(),
          "the attributes' first copies must start at 0, rise, and be in the batch");
  for (size_t i = 0; i < count; ++i) copy({to[i]}, {from[i]}, {sizes[i]}, Form::kAsync, stream);
}

HUVM_STREAM_CALL(cuMemcpy2DUnaligned_v2, _ptds, const CUDA_MEMCPY2D* description) { cuMemcpy2D_v2Body(description); }

}  // namespace huvm::emulator
