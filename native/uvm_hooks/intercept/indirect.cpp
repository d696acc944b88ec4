#include "intercept/indirect.h"

#include "intercept/launches.h"
#include "intercept/room.h"

namespace huvm {

CUresult createTexture(Call call, const std::uint64_t* texture, const void* resource) {
  check(withAllMapped(call));
  // A resource begins with its type, and then its address if it has one. Handles are small numbers, unlike addresses.
  Launch content;
  scan(resource, 2 * sizeof(CUdeviceptr), content);
  const Lock lock(pagingMutex());
  Process::get().tables.write({*texture, 1}, std::move(content.addresses));
  return CUDA_SUCCESS;
}

CUresult destroyTexture(Call call, std::uint64_t texture) {
  {
    const Lock lock(pagingMutex());
    Process::get().tables.write({texture, 1}, {});
  }
  return call();
}

CUresult pinHost(Call call, void* const* address, std::size_t bytes, unsigned flags) {
  // Write-combined memory, or another device's, is far too slow to read. Both have this flag.
  constexpr unsigned kUncached = 4;
  check(call());
  if ((flags & kUncached) != 0) return CUDA_SUCCESS;
  const Lock lock(pagingMutex());
  Process::get().tables.addPinned({reinterpret_cast<std::uintptr_t>(*address), bytes}, currentContext());
  return CUDA_SUCCESS;
}

CUresult unpinHost(Call call, const void* address) {
  {
    const Lock lock(pagingMutex());
    Process::get().tables.removePinned(reinterpret_cast<std::uintptr_t>(address));
  }
  return call();
}

}  // namespace huvm
