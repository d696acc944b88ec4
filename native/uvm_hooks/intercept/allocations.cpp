#include "intercept/allocations.h"

#include <algorithm>
#include <atomic>

#include "base/config.h"
#include "base/gate.h"
#include "base/log.h"
#include "base/sizes.h"
#include "intercept/contexts.h"
#include "intercept/events.h"
#include "intercept/graph_memory.h"
#include "intercept/libraries.h"
#include "intercept/pools.h"
#include "intercept/room.h"

namespace huvm {
namespace {

/// Null for a call that is not stream-ordered.
Stream* orderingStream(CUstream handle) {
  if (handle == nullptr) return nullptr;
  Stream& stream = Process::get().stream(handle);
  if (Holds::exist()) inheritHolds(stream);
  return &stream;
}

}  // namespace

CUresult allocate(Call call, CUdeviceptr* address, std::size_t bytes, CUstream stream, CUmemoryPool pool) {
  Process& process = Process::get();
  if (address == nullptr || bytes == 0 || process.exiting) return call();
  // The driver answers few questions about a stream that is being captured.
  const bool captured = stream != nullptr && process.isCapturing(stream);
  const std::shared_ptr<Context> context = process.contextFor(contextOf(captured ? nullptr : stream));
  Lock lock(pagingMutex());
  const CUdevice device = context->arena().card().device;
  if (pool == nullptr && stream != nullptr) pool = Pools::get().current(device);
  if (pool != nullptr && !Pools::get().isPaged(pool, device)) {
    lock.unlock();
    return call();
  }
  const Gate::Pass pass(lock);
  if (context->steward().hasEnded()) return CUDA_ERROR_INVALID_CONTEXT;
  GraphMemory::get().collect();
  if (captured) return *address = GraphMemory::get().allocate(context, bytes, stream, pool, lock), CUDA_SUCCESS;
  Stream* ordered = orderingStream(stream);
  const Allocation& allocation = context->arena().allocate(bytes, ordered, pool, lock);
  *address = allocation.extent.address;
  if (process.sight().isOpen()) process.sight().allocated({&context->arena(), &allocation}, ordered);
  return CUDA_SUCCESS;
}

CUresult allocatePitch(Call call, CUdeviceptr* address, std::size_t* pitch, std::size_t width, std::size_t height,
                       unsigned elementBytes) {
  constexpr std::size_t kPitchAlignment = 512;
  std::size_t bytes = 0;
  const bool valid = pitch != nullptr && (elementBytes == 4 || elementBytes == 8 || elementBytes == 16);
  if (!valid || __builtin_mul_overflow(roundUp(width, kPitchAlignment), height, &bytes)) return call();
  if (bytes < config().unpagedBelow) return withRoom(call);
  *pitch = roundUp(width, kPitchAlignment);
  return allocate(call, address, bytes, nullptr);
}

CUresult allocateManaged(Call call) {
  static std::atomic<bool> warned = false;
  if (!warned.exchange(true)) say("managed memory is left to the driver: it is not paged, and is outside the budget");
  return call();
}

CUresult release(Call call, CUdeviceptr address, CUstream stream) {
  if (!isOurs(address)) return call();
  Process& process = Process::get();
  if (process.exiting) return CUDA_SUCCESS;
  const bool captured = stream != nullptr && process.isCapturing(stream);
  Lock lock(pagingMutex());
  if (captured) return GraphMemory::get().freeInCapture(address, stream);
  Found found = process.find(address);
  if (found.arena != nullptr && stream == nullptr) {
    // Like the driver's own cuMemFree, this waits for whatever may still use the memory.
    // cuCtxSynchronize would spoil a capture that another thread begins meanwhile.
    Fences work = workOnMemoryOf(found.arena->card().context);
    if (currentContext() != nullptr) work.add(Stream::jobWork(currentContext()));
    work.await(lock);
    found = process.find(address);
  }
  if (found.arena == nullptr || found.allocation->extent.address != address) return CUDA_ERROR_INVALID_VALUE;
  Stream* ordered = orderingStream(stream);
  if (!GraphMemory::get().deferFree(address, ordered)) found.arena->free(*found.allocation, ordered);
  // The driver would give this memory back to the card at once.
  if (stream == nullptr) found.arena->noteTrim();
  return CUDA_SUCCESS;
}

/// The budget passes for the whole card, so that programs which fill the card do not fill the host as well.
CUresult getMemoryInfo(Call call, std::size_t* free, std::size_t* total) {
  check(call());
  const std::shared_ptr<Context> context = Process::get().contextFor(contextOf(nullptr));
  Lock lock(pagingMutex());
  GraphMemory::get().collect();
  const std::size_t live = context->arena().ledger()[Account::live];
  const std::size_t bytes = config().reportMemory.value_or(context->arena().greatestBudget());
  lock.unlock();
  // For cudnn.benchmark, PyTorch asserts that the card holds all of its tensors, and tries only the algorithms whose
  // workspace fits beside them.
  const bool isPyTorch = hasPyTorch();
  const std::size_t spare = std::max(excess(bytes, live), isPyTorch ? bytes / 8 : 0);
  if (free != nullptr) *free = spare;
  if (total == nullptr) return CUDA_SUCCESS;
  // These allocators multiply the total by the job's cap, which is a fraction of the real card.
  const bool wantsCard = !config().reportMemory && ((isPyTorch && isCalledByPyTorchAllocator()) || isCalledByXlaPool());
  *total = std::max({bytes, isPyTorch ? live + spare : 0, wantsCard ? *total : 0});
  return CUDA_SUCCESS;
}

CUresult getAddressRange(Call call, CUdeviceptr* base, std::size_t* bytes, CUdeviceptr address) {
  if (!isOurs(address)) return call();
  const Lock lock(pagingMutex());
  const Allocation* allocation = Process::get().find(address).allocation;
  if (allocation == nullptr) return CUDA_ERROR_NOT_FOUND;
  if (base != nullptr) *base = allocation->extent.address;
  if (bytes != nullptr) *bytes = allocation->extent.bytes;
  return CUDA_SUCCESS;
}

/// Triton asks this of every argument, and the driver fails on unmapped addresses. So the driver is asked about a frame
/// instead, and its answers are then corrected.
CUresult getPointerAttributes(const std::function<CUresult(CUdeviceptr)>& ask, unsigned count, const int* attributes,
                              void* const* values, CUdeviceptr address) {
  if (!isOurs(address)) return ask(address);
  const auto askAboutFrame = [&] {
    Lock lock(pagingMutex());
    const auto [arena, allocation] = Process::get().find(address);
    if (arena == nullptr) {
      lock.unlock();
      // The address space's last page is never mapped, and so gets the driver's answer for a pointer that is not valid.
      return ask(addressSpace().address + addressSpace().bytes - 1);
    }
    const std::pair<int, std::uint64_t> answers[] = {
        {CU_POINTER_ATTRIBUTE_CONTEXT, reinterpret_cast<std::uintptr_t>(arena->card().context)},
        {CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address},
        {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, allocation->extent.address},
        {CU_POINTER_ATTRIBUTE_RANGE_SIZE, allocation->extent.bytes},
        // Far above the driver's own ids.
        {CU_POINTER_ATTRIBUTE_BUFFER_ID, (std::uint64_t{arena->card().device + 1U} << 48) + allocation->id}};
    const CUdeviceptr frame = arena->anyMappedAddress();
    lock.unlock();
    check(ask(frame != 0 ? frame : address));
    for (unsigned index = 0; index < count; ++index) {
      for (const auto& [attribute, value] : answers) {
        if (attributes[index] == attribute) *static_cast<std::uint64_t*>(values[index]) = value;
      }
    }
    return CUDA_SUCCESS;
  };
  return withMapped({}, Call(askAboutFrame));
}

CUresult share(Call call, CUdeviceptr address, const char* how) {
  if (!isOurs(address)) return call();
  std::size_t bytes = 0;
  check(getAddressRange(call, nullptr, &bytes, address));
  say("paged memory cannot be shared %s (--unpaged-below %zum leaves allocations of this size to the driver, unless "
      "they are stream-ordered)",
      how, bytes / kMiB + 1);
  return CUDA_ERROR_NOT_SUPPORTED;
}

}  // namespace huvm
