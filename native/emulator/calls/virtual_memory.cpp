// None of these calls waits for queued work, and none needs a current context.
#include <sys/mman.h>

#include "emulator/driver/entry.h"

namespace huvm::emulator {
namespace {

constexpr std::size_t kHostPage = 4096;

double mebibytes(const Memory& memory) { return static_cast<double>(memory.bytes) / kMiB; }

Place placeOf(const CUmemAllocationProp& properties) {
  const auto [type, id] = properties.location;
  require(properties.type == CU_MEM_ALLOCATION_TYPE_PINNED, "the allocation type must be pinned");
  if (type == CU_MEM_LOCATION_TYPE_DEVICE) return driver().gpuOf(id);
  if (type == CU_MEM_LOCATION_TYPE_HOST && properties.requestedHandleTypes == 0) return hostPlace(0);
  require(type == CU_MEM_LOCATION_TYPE_HOST_NUMA && driver().machine.hasNode(id), "no such location");
  return hostPlace(id);
}

/// The mappings that make up a range exactly.
std::vector<Region*> wholeMappings(CUdeviceptr address, std::size_t bytes) {
  std::vector<Region*> mappings;
  const std::size_t mapped =
      driver().addresses.walk(address, bytes, [&](Region& region, std::size_t, std::size_t part) {
        require(region.kind == Region::Kind::kMap && part == region.bytes, "the range is not made of whole mappings");
        mappings.push_back(&region);
      });
  require(bytes > 0 && mapped == bytes, "part of the range is not mapped");
  return mappings;
}

const Region& mappingAt(CUdeviceptr address) {
  const Region* region = driver().live(address);
  require(region != nullptr && region->kind == Region::Kind::kMap, "the address is not mapped");
  return given(region);
}

/// Page tables are written over the GPU's PCIe link, where they queue behind its copies.
double costOfAccess(int gpu, const Memory& memory) {
  const Costs& costs = driver().machine.costs;
  double cost = costs.setAccess;
  if (driver().clock.busy(copyEngine(gpu, hostPlace(0), gpu))) cost = costs.setAccessDuringCopyIn;
  if (driver().clock.busy(copyEngine(gpu, gpu, hostPlace(0)))) cost = costs.setAccessDuringCopyOut;
  return cost + (isHost(memory.place) ? costs.mapHostPerMiB * mebibytes(memory) : 0);
}

void showToCpu(const Region& region, int flags) {
  void* at = pointerTo(region.address);
  // The access flags have the values of PROT_READ and PROT_WRITE.
  require(mremap(region.memory->expose(), 0, region.bytes, MREMAP_MAYMOVE | MREMAP_FIXED, at) == at &&
              mprotect(at, region.bytes, flags) == 0,
          "the process has too many mappings", CUDA_ERROR_OUT_OF_MEMORY);
}

}  // namespace

HUVM_CALL(cuMemGetAllocationGranularity, std::size_t* granularity, const CUmemAllocationProp* properties, int) {
  placeOf(given(properties));
  given(granularity) = kGranule;
}

HUVM_CALL(cuMemAddressReserve, CUdeviceptr* address, std::size_t bytes, std::size_t alignment, CUdeviceptr hint,
          unsigned long long flags) {
  require(address != nullptr && flags == 0, "no address, or flags are not 0");
  require(bytes > 0 && bytes % kHostPage == 0 && hint % kHostPage == 0, "the size and the hint must be whole pages");
  require((alignment & (alignment - 1)) == 0, "the alignment must be a power of two");
  given(address) = driver().addresses.reserve(bytes, alignment, hint);
}

HUVM_CALL(cuMemAddressFree, CUdeviceptr address, std::size_t bytes) { driver().addresses.unreserve(address, bytes); }

HUVM_CALL(cuMemCreate, CUmemGenericAllocationHandle* handle, std::size_t bytes, const CUmemAllocationProp* properties,
          unsigned long long flags) {
  const Place place = placeOf(given(properties));
  require(handle != nullptr && flags == 0, "no handle, or flags are not 0");
  require(bytes > 0 && bytes % kGranule == 0, "the size must be a multiple of 2 MiB");
  require(!isHost(place) || driver().machine.mapsHostMemory, "the machine has no handles for host memory");
  require(!driver().isLost(place), "the GPU is lost", CUDA_ERROR_LAUNCH_FAILED);
  auto memory = std::make_shared<Memory>(driver().ledger, place, bytes);
  const Costs& costs = driver().machine.costs;
  driver().spend(costs.create + (isHost(place) ? costs.pinPerMiB * mebibytes(*memory) : 0));
  given(handle) = driver().allocations.add(std::make_shared<Allocation>(Allocation{std::move(memory), *properties}));
}

HUVM_CALL(cuMemRelease, CUmemGenericAllocationHandle handle) {
  Allocation& allocation = *driver().allocations.at(handle);
  if (--allocation.references > 0) return;
  driver().spend(driver().machine.costs.releasePerMiB * mebibytes(*allocation.memory));
  driver().allocations.remove(handle);
}

HUVM_CALL(cuMemRetainAllocationHandle, CUmemGenericAllocationHandle* handle, CUdeviceptr address) {
  const Region& region = mappingAt(address);
  given(handle) = region.handle;
  if (region.allocation->references++ == 0) driver().allocations.restore(region.handle, region.allocation);
}

HUVM_CALL(cuMemGetAllocationPropertiesFromHandle, CUmemAllocationProp* properties,
          CUmemGenericAllocationHandle handle) {
  given(properties) = driver().allocations.at(handle)->properties;
}

HUVM_CALL(cuMemMap, CUdeviceptr address, std::size_t bytes, std::size_t offset, CUmemGenericAllocationHandle handle,
          unsigned long long flags) {
  const auto& allocation = driver().allocations.at(handle);
  const auto reservation = driver().addresses.reservationAt(address);
  require(flags == 0 && address % kGranule == 0 && bytes % kGranule == 0,
          "not a multiple of 2 MiB, or flags are not 0");
  require(bytes > 0 && bytes <= allocation->memory->bytes, "the size is 0, or more than the handle's");
  require(offset == 0 && bytes == allocation->memory->bytes, "a handle maps whole or not at all",
          CUDA_ERROR_NOT_SUPPORTED);
  require(address + bytes <= reservation.address + reservation.bytes, "the range is not within one reservation");
  require(driver().addresses.vacant(address, bytes), "part of the range is mapped already");
  driver().spend(driver().machine.costs.map);
  driver().addresses.add({.kind = Region::Kind::kMap,
                          .address = address,
                          .bytes = bytes,
                          .memory = allocation->memory,
                          .handle = handle,
                          .allocation = allocation});
}

HUVM_CALL(cuMemUnmap, CUdeviceptr address, std::size_t bytes) {
  for (const Region* mapping : wholeMappings(address, bytes)) {
    driver().spend(driver().machine.costs.unmap);
    if (mapping->memory->storage.plain() != nullptr) AddressSpace::conceal(mapping->address, mapping->bytes);
    driver().addresses.remove(mapping->address);
  }
}

HUVM_CALL(cuMemSetAccess, CUdeviceptr address, std::size_t bytes, const CUmemAccessDesc* first, std::size_t count) {
  require(count > 0, "no descriptions");
  const std::span descriptions(&given(first), count);
  const std::vector<Region*> mappings = wholeMappings(address, bytes);
  // All is checked before anything changes.
  std::vector<int> grantees;
  for (const Region* mapping : mappings) {
    for (const auto& description : descriptions)
      grantees.push_back(driver().grantee(description, mapping->memory->place));
  }
  for (Region* mapping : mappings) {
    for (std::size_t i = 0; i < count; ++i) {
      if (isHost(grantees[i])) {
        showToCpu(*mapping, descriptions[i].flags);
      } else {
        driver().spend(costOfAccess(grantees[i], *mapping->memory));
      }
      mapping->access[grantees[i]] = descriptions[i].flags;
    }
  }
}

HUVM_CALL(cuMemGetAccess, unsigned long long* flags, const CUmemLocation* location, CUdeviceptr address) {
  const Region& region = mappingAt(address);
  given(flags) = region.access[driver().grantee({given(location), 0}, region.memory->place)];
}

}  // namespace huvm::emulator
