#include "intercept/fixed_memory.h"

#include <map>
#include <memory>
#include <utility>

#include "base/log.h"
#include "intercept/process.h"

namespace huvm {
namespace {

/// Made and destroyed with the paging mutex.
class Charge {
 public:
  Charge(const std::shared_ptr<Link>& link, std::size_t bytes)
      : bytes(bytes), onCard(link->arena.allocateFixed(bytes)), link_(link) {}
  ~Charge() {
    if (const auto link = link_.lock()) link->arena.freeFixed(bytes, onCard);
  }
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;

  const std::size_t bytes;
  const bool onCard;

 private:
  std::weak_ptr<Link> link_;
};

/// Guarded by the paging mutex. It is held across the calls that may reuse a handle or an address.
struct Charges {
  std::multimap<CUmemGenericAllocationHandle, std::shared_ptr<Charge>> byHandle;
  std::map<CUdeviceptr, std::shared_ptr<Charge>> byAddress;
};

Charges& charges() {
  static Charges& instance = *new Charges;
  return instance;
}

/// The call needs no context, and then there is no budget to go by.
bool isForCurrentDevice(const CUmemAllocationProp* properties) {
  CUdevice device = 0;
  return properties != nullptr && properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
         currentContext() != nullptr && driver().ctxGetDevice(&device) == CUDA_SUCCESS &&
         device == properties->location.id;
}

}  // namespace

CUresult createFixed(Create real, CUmemGenericAllocationHandle* handle, std::size_t bytes,
                     const CUmemAllocationProp* properties, std::uint64_t flags) {
  if (!isForCurrentDevice(properties) || Process::get().exiting) return real(handle, bytes, properties, flags);
  const std::shared_ptr<Link> link = Process::get().linkFor(currentContext());
  const Lock lock(pagingMutex());
  auto charge = std::make_shared<Charge>(link, bytes);
  CUmemAllocationProp placed = *properties;
  if (!charge->onCard) placed = {placed.type, placed.requestedHandleTypes, link->arena.card.host, nullptr, {}};
  check(real(handle, bytes, &placed, flags));
  static bool warned = false;
  if (!charge->onCard && !std::exchange(warned, true)) {
    say("memory that the job maps itself is not paged: what does not fit stays on the host, which is slow (in PyTorch, "
        "turn expandable_segments off)");
  }
  charges().byHandle.emplace(*handle, std::move(charge));
  return CUDA_SUCCESS;
}

CUresult retainFixed(Call call, const CUmemGenericAllocationHandle* handle, const void* address) {
  const auto at = reinterpret_cast<std::uintptr_t>(address);
  // As the driver answers for what cuMemAlloc gave. A frame's handle would soon show other data.
  if (isOurs(at)) return CUDA_ERROR_INVALID_VALUE;
  const Lock lock(pagingMutex());
  check(call());
  const auto after = charges().byAddress.upper_bound(at);
  if (after == charges().byAddress.begin()) return CUDA_SUCCESS;
  const auto& [start, charge] = *std::prev(after);
  if (at - start < charge->bytes) charges().byHandle.emplace(*handle, charge);
  return CUDA_SUCCESS;
}

CUresult releaseFixed(Call call, CUmemGenericAllocationHandle handle) {
  const Lock lock(pagingMutex());
  check(call());
  charges().byHandle.extract(handle);
  return CUDA_SUCCESS;
}

CUresult mapFixed(Call call, CUdeviceptr address, CUmemGenericAllocationHandle handle) {
  // Mapping a multicast object waits for other threads.
  check(call());
  const Lock lock(pagingMutex());
  const auto found = charges().byHandle.find(handle);
  if (found != charges().byHandle.end()) charges().byAddress[address] = found->second;
  return CUDA_SUCCESS;
}

CUresult unmapFixed(Call call, CUdeviceptr address, std::size_t bytes) {
  const Lock lock(pagingMutex());
  check(call());
  auto& mappings = charges().byAddress;
  mappings.erase(mappings.lower_bound(address), mappings.lower_bound(address + bytes));
  return CUDA_SUCCESS;
}

}  // namespace huvm
