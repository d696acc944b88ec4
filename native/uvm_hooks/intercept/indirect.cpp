#include "intercept/indirect.h"

#include "intercept/launches.h"
#include "intercept/room.h"

namespace huvm {

CUresult createTexture(Call call, const std::uint64_t* texture, const void* resource) {
  // A resource begins with its type, and then its address if it has one.
  Launch content;
  addPointers(resource, 2 * sizeof(CUdeviceptr), kNoSite, content);
  check(withMapped(content, call));
  const Lock lock(pagingMutex());
  Outside& outside = Process::get().sight().outside();
  for (const Pointer& pointer : content.pointers) outside.addTexture(currentContext(), *texture, pointer.address);
  return CUDA_SUCCESS;
}

CUresult destroyTexture(Call call, std::uint64_t texture) {
  {
    const Lock lock(pagingMutex());
    Process::get().sight().outside().removeTexture(currentContext(), texture);
  }
  return call();
}

CUresult pinHost(Call call, void* const* address, std::size_t bytes, bool cached) {
  check(call());
  const Lock lock(pagingMutex());
  const Extent extent{reinterpret_cast<std::uintptr_t>(*address), bytes};
  Process::get().sight().outside().addPinned(extent, currentContext(), cached);
  return CUDA_SUCCESS;
}

CUresult unpinHost(Call call, const void* address) {
  {
    const Lock lock(pagingMutex());
    Process::get().sight().outside().removePinned(reinterpret_cast<std::uintptr_t>(address));
  }
  return call();
}

}  // namespace huvm
