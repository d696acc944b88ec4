#include "intercept/copies.h"

namespace huvm {
namespace {

/// The driver does not know pageable memory, and says so with an error.
bool isOnHost(CUdeviceptr address) {
  int type = CU_MEMORYTYPE_HOST;
  if (isOurs(address)) return false;
  const CUresult result = driver().pointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);
  return result == CUDA_ERROR_INVALID_VALUE || (result == CUDA_SUCCESS && type == CU_MEMORYTYPE_HOST);
}

}  // namespace

CUresult upload(Call call, CUstream stream, const Kernel& kind, CUdeviceptr to, const void* from, std::size_t bytes) {
  Launch content;
  if (Process::get().active) scan(from, Tables::headOf(bytes), content);
  check(touch(call, stream, kind, {to}));
  if (Process::get().isCapturing(stream)) return CUDA_SUCCESS;
  const Lock lock(pagingMutex());
  Process::get().tables.write({to, bytes}, std::move(content.addresses));
  return CUDA_SUCCESS;
}

CUresult download(Call call, CUstream stream, const Kernel& kind, void*, CUdeviceptr from, std::size_t) {
  return touch(call, stream, kind, {from});
}

CUresult copyOnCard(Call call, CUstream stream, const Kernel& kind, CUdeviceptr to, CUdeviceptr from,
                    std::size_t bytes) {
  check(touch(call, stream, kind, {to, from}));
  if (Process::get().isCapturing(stream)) return CUDA_SUCCESS;
  const Lock lock(pagingMutex());
  Tables& tables = Process::get().tables;
  tables.write({to, bytes}, tables.read({from, bytes}));
  return CUDA_SUCCESS;
}

CUresult copyAny(Call call, CUstream stream, const Kernel& kind, CUdeviceptr to, CUdeviceptr from, std::size_t bytes) {
  if (!Process::get().active) return call();
  if (isOnHost(to)) return touch(call, stream, kind, {from});
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (isOnHost(from)) return upload(call, stream, kind, to, reinterpret_cast<const void*>(from), bytes);
  return copyOnCard(call, stream, kind, to, from, bytes);
}

}  // namespace huvm
