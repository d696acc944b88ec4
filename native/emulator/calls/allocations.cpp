#include "emulator/driver/capture.h"
#include "emulator/driver/entry.h"

namespace huvm::emulator {
namespace {

void addHostRegion(Region::Kind kind, Context& context, std::shared_ptr<Memory> memory) {
  driver().spend(driver().machine.costs.hostAllocPerMiB * static_cast<double>(memory->bytes) / kMiB);
  const CUdeviceptr address = addressOf(memory->storage.plain());
  const std::size_t bytes = memory->bytes;
  driver().addresses.add(
      {.kind = kind, .address = address, .bytes = bytes, .memory = std::move(memory), .context = &context});
}

std::shared_ptr<Memory> hostMemory(const Context& context, std::size_t bytes) {
  requireUnsafeCallsAllowed();
  require(bytes > 0, "the size is 0");
  return std::make_shared<Memory>(driver().ledger, driver().machine.hostNear(context.gpu), bytes);
}

void removeHostRegion(Region::Kind kind, const void* pointer, CUresult otherwise) {
  const Region* region = driver().live(addressOf(pointer));
  require(region != nullptr && region->kind == kind && region->address == addressOf(pointer),
          "not the start of such host memory", otherwise);
  requireUnsafeCallsAllowed();
  driver().waitFor(driver().current());
  driver().addresses.remove(addressOf(pointer));
}

}  // namespace

HUVM_CALL(cuMemGetInfo_v2, std::size_t* free, std::size_t* total) {
  const int gpu = driver().current().gpu;
  const std::size_t capacity = driver().machine.gpus[gpu].memory;
  if (free != nullptr) *free = capacity - std::min(capacity, driver().ledger.used(gpu));
  if (total != nullptr) *total = capacity;
}

HUVM_CALL(cuMemAlloc_v2, CUdeviceptr* address, std::size_t bytes) {
  Context& context = driver().current();
  require(address != nullptr && bytes > 0, "no address, or the size is 0");
  requireUnsafeCallsAllowed();
  const Costs& costs = driver().machine.costs;
  driver().spend(costs.create + costs.map + costs.setAccess);
  Region& region = driver().allocate(Region::Kind::kAlloc, context.gpu, bytes);
  region.context = &context;
  given(address) = region.address;
}

HUVM_CALL(cuMemAllocPitch_v2, CUdeviceptr* address, std::size_t* pitch, std::size_t width, std::size_t height,
          unsigned elementBytes) {
  require(elementBytes == 4 || elementBytes == 8 || elementBytes == 16, "the element size must be 4, 8 or 16");
  require(width <= INT32_MAX && height <= INT32_MAX, "the memory is full", CUDA_ERROR_OUT_OF_MEMORY);
  given(pitch) = roundUp(width, 512);
  cuMemAlloc_v2Body(address, *pitch * height);
}

HUVM_CALL(cuMemFree_v2, CUdeviceptr address) {
  const Context& context = driver().current();
  requireUnsafeCallsAllowed();
  if (address != 0) driver().free(address, nullptr);
  requireHealthy(context);
}

HUVM_CALL(cuMemHostAlloc, void** pointer, std::size_t bytes, unsigned flags) {
  require(flags < 8, "unknown flags");
  Context& context = driver().current();
  auto memory = hostMemory(context, bytes);
  given(pointer) = memory->expose();
  addHostRegion(Region::Kind::kHostAlloc, context, std::move(memory));
}
HUVM_CALL(cuMemAllocHost_v2, void** pointer, std::size_t bytes) { cuMemHostAllocBody(pointer, bytes, 0); }

HUVM_CALL(cuMemFreeHost, void* pointer) {
  if (pointer != nullptr) removeHostRegion(Region::Kind::kHostAlloc, pointer, CUDA_ERROR_INVALID_VALUE);
}

HUVM_CALL(cuMemHostRegister_v2, void* pointer, std::size_t bytes, unsigned flags) {
  require(pointer != nullptr && flags < 16, "no pointer, or unknown flags");
  Context& context = driver().current();
  auto memory = hostMemory(context, bytes);
  require(driver().addresses.vacant(addressOf(pointer), bytes), "part of the range is pinned already",
          CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  require(!driver().addresses.isDrivers(addressOf(pointer)), "not host memory");
  memory->storage = Storage(pointer);
  addHostRegion(Region::Kind::kHostRegister, context, std::move(memory));
}

HUVM_CALL(cuMemHostUnregister, void* pointer) {
  removeHostRegion(Region::Kind::kHostRegister, pointer, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

HUVM_CALL(cuMemHostGetDevicePointer_v2, CUdeviceptr* address, void* pointer, unsigned flags) {
  driver().current();
  const Region* region = driver().live(addressOf(pointer));
  require(flags == 0 && region != nullptr && isHost(region->memory->place), "not pinned memory, or flags are not 0");
  given(address) = addressOf(pointer);
}

}  // namespace huvm::emulator
