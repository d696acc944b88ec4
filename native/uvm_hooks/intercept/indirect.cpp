#include "intercept/indirect.h"

#include "intercept/launches.h"
#include "intercept/room.h"

namespace huvm {

CUresult createTexture(Call call, const std::uint64_t* texture, const void* resource) {
  check(withAllMapped(call));
  // A resource begins with its type, and then its address if it has one.
  Launch content;
  scan(resource, 2 * sizeof(CUdeviceptr), content);
  const Lock lock(pagingMutex());
  for (const CUdeviceptr address : content.addresses)
    Process::get().tables.textures[{currentContext(), *texture}] = address;
  return CUDA_SUCCESS;
}

CUresult destroyTexture(Call call, std::uint64_t texture) {
  {
    const Lock lock(pagingMutex());
    Process::get().tables.textures.erase({currentContext(), texture});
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
