#include "intercept/fixed_memory.h"

#include <map>
#include <memory>
#include <utility>

#include "base/gate.h"
#include "base/log.h"
#include "intercept/libraries.h"
#include "intercept/process.h"
#include "intercept/room.h"

namespace huvm {
namespace {

/// One handle's place in an arena's ledger. Made and destroyed with the paging mutex.
class Entry {
 public:
  Entry(const std::shared_ptr<Context>& context, std::size_t bytes, bool needsCard)
      : bytes(bytes), context_(context), id_(context->arena().allocateFixed(bytes, needsCard)) {}
  ~Entry() {
    if (const auto context = context_.lock()) context->arena().freeFixed(id_);
  }
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;

  /// Only while the context lives.
  [[nodiscard]] bool isOnCard() const { return id_->room.onCard; }

  const std::size_t bytes;

 private:
  std::weak_ptr<Context> context_;
  Arena::FixedId id_;
};

/// Guarded by the paging mutex. Another thread may be given a handle or an address the moment that it is free, so each
/// is taken out before the call that frees it, and put back if that fails.
struct Entries {
  std::multimap<CUmemGenericAllocationHandle, std::shared_ptr<Entry>> byHandle;
  std::map<CUdeviceptr, std::shared_ptr<Entry>> byAddress;
};

Entries& entries() {
  static Entries& instance = *new Entries;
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
  const std::shared_ptr<Context> context = Process::get().contextFor(currentContext());
  // PyTorch asks that every segment can be shared, just in case. On the host one cannot, so sharing it fails there.
  const bool needsCard = properties->requestedHandleTypes != 0 && !isCalledByPyTorchAllocator();
  Lock lock(pagingMutex());
  const Gate::Pass pass(lock);
  auto entry = std::make_shared<Entry>(context, bytes, needsCard);
  const bool isOnCard = entry->isOnCard();
  const CUmemAllocationProp onHost{properties->type, 0, context->arena().card().host, nullptr, {}};
  if (isOnCard) context->arena().makeWayForFixed(lock);
  const auto create = [&] { return real(handle, bytes, isOnCard ? properties : &onHost, flags); };
  check(callUnlocked(lock, [&] { return isOnCard ? withRoom(Call(create)) : create(); }));
  static bool warned = false;
  if (!isOnCard && !std::exchange(warned, true)) {
    say("memory that the job maps itself is not paged: what does not fit stays on the host, which is slow (in PyTorch, "
        "turn expandable_segments off)");
  }
  entries().byHandle.emplace(*handle, std::move(entry));
  return CUDA_SUCCESS;
}

CUresult retainFixed(Call call, const CUmemGenericAllocationHandle* handle, const void* address) {
  const auto at = reinterpret_cast<std::uintptr_t>(address);
  // As the driver answers for what cuMemAlloc gave. A frame's handle would soon show other data.
  if (isOurs(at)) return CUDA_ERROR_INVALID_VALUE;
  check(call());
  const Lock lock(pagingMutex());
  const auto after = entries().byAddress.upper_bound(at);
  if (after == entries().byAddress.begin()) return CUDA_SUCCESS;
  const auto& [start, entry] = *std::prev(after);
  if (at - start < entry->bytes) entries().byHandle.emplace(*handle, entry);
  return CUDA_SUCCESS;
}

CUresult releaseFixed(Call call, CUmemGenericAllocationHandle handle) {
  Lock lock(pagingMutex());
  auto taken = entries().byHandle.extract(handle);
  const CUresult result = callUnlocked(lock, call);
  if (result != CUDA_SUCCESS) entries().byHandle.insert(std::move(taken));
  return result;
}

CUresult mapFixed(Call call, CUdeviceptr address, CUmemGenericAllocationHandle handle) {
  check(call());
  const Lock lock(pagingMutex());
  const auto found = entries().byHandle.find(handle);
  if (found != entries().byHandle.end()) entries().byAddress[address] = found->second;
  return CUDA_SUCCESS;
}

CUresult unmapFixed(Call call, CUdeviceptr address, std::size_t bytes) {
  Lock lock(pagingMutex());
  auto& mappings = entries().byAddress;
  const auto [first, last] = std::pair(mappings.lower_bound(address), mappings.lower_bound(address + bytes));
  std::map<CUdeviceptr, std::shared_ptr<Entry>> taken(first, last);
  mappings.erase(first, last);
  const CUresult result = callUnlocked(lock, call);
  if (result != CUDA_SUCCESS) mappings.merge(taken);
  return result;
}

}  // namespace huvm
