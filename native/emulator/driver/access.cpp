#include "emulator/driver/access.h"

namespace huvm::emulator {

Region& Driver::allocate(Region::Kind kind, int gpu, std::size_t bytes) {
  require(bytes <= machine.gpus[gpu].memory, "the memory is full", CUDA_ERROR_OUT_OF_MEMORY);
  // cuMemAlloc packs only small allocations together, and a pool packs all.
  const std::size_t unit = kind == Region::Kind::kAlloc && bytes > kGranule / 2 ? kGranule : 512;
  auto memory = std::make_shared<Memory>(ledger, gpu, roundUp(bytes, unit));
  return addresses.add(
      {.kind = kind, .address = addresses.findRoom(bytes), .bytes = bytes, .memory = std::move(memory)});
}

void Driver::free(CUdeviceptr address, Stream* stream) {
  Region* region = live(address);
  require(region != nullptr && region->address == address &&
              (region->kind == Region::Kind::kAlloc || region->kind == Region::Kind::kPoolAlloc),
          "not the start of a live allocation");
  region->freed = true;
  // What a stream will free, a pool can hand out again at once.
  region->memory->charge.refund();
  if (region->pool) {
    region->pool->attributes[CU_MEMPOOL_ATTR_USED_MEM_CURRENT] -= region->bytes;
    region->pool->attributes[CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT] -= region->memory->bytes;
  }
  if (stream != nullptr) {
    Work work;
    work.effect = [this, address] { addresses.remove(address); };
    submit(*stream, std::move(work), 0);
    return;
  }
  if (region->context != nullptr) waitFor(*region->context);
  addresses.remove(address);
}

Region* Driver::live(CUdeviceptr address) {
  Region* region = addresses.find(address);
  return region != nullptr && !region->freed ? region : nullptr;
}

int Driver::accessOf(const Region& region, const Context& context) {
  switch (region.kind) {
    case Region::Kind::kMap:
      return region.access[context.gpu];
    case Region::Kind::kPoolAlloc:
      return region.pool->access[context.gpu];
    case Region::Kind::kAlloc:
      return region.context == &context || context.hasPeer(region.context) ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : 0;
    default:
      return CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  }
}

int Driver::grantee(const CUmemAccessDesc& description, Place place) const {
  const auto [location, flags] = description;
  require(flags == 0 || flags == CU_MEM_ACCESS_FLAGS_PROT_READ || flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
          "unknown access flags");
  if (location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA || location.type == CU_MEM_LOCATION_TYPE_HOST) {
    require(isHost(place), "the CPU cannot be given access to a GPU's memory");
    return kMaxGpus;
  }
  require(location.type == CU_MEM_LOCATION_TYPE_DEVICE, "unknown location type");
  const int gpu = gpuOf(location.id);
  require(flags == 0 || isHost(place) || gpu == place || machine.arePeers(gpu, place),
          "the device is no peer of the memory's GPU", CUDA_ERROR_INVALID_DEVICE);
  return gpu;
}

}  // namespace huvm::emulator
