#include "transfer/memory.h"

#include <atomic>
#include <utility>

#include "base/driver.h"
#include "base/log.h"
#include "base/sizes.h"

namespace huvm {
namespace {

constexpr CUdeviceptr kAddressHint = 0x5a0000000000;
#ifdef __SANITIZE_THREAD__
// It leaves a process little more than a TiB of addresses.
constexpr std::size_t kAddressBytes = 128 * kGiB;
#else
constexpr std::size_t kAddressBytes = 8192 * kGiB;
#endif

std::atomic<CUdeviceptr> reservedBase{0};
std::uint64_t mappingCalls = 0;

CUresult counted(CUresult result) {
  ++mappingCalls;
  return result;
}

Extents& spareAddresses() {
  static Extents& spare = *new Extents;
  if (reservedBase == 0) {
    CUdeviceptr base = 0;
    check(driver().memAddressReserve(&base, kAddressBytes, kPageBytes, kAddressHint, 0));
    // An address just before the first block must lie within the space too.
    spare.give({base + kPageBytes, kAddressBytes - kPageBytes});
    reservedBase = base;
  }
  return spare;
}

}  // namespace

Extent addressSpace() {
  const CUdeviceptr base = reservedBase;
  return {base, base == 0 ? 0 : kAddressBytes};
}

std::uint64_t takeMappingCalls() { return std::exchange(mappingCalls, 0); }

Addresses::Addresses(std::size_t bytes) : extent_{0, roundUp(bytes, kPageBytes) + kPageBytes} {
  const std::optional<CUdeviceptr> address = spareAddresses().take(extent_.bytes);
  if (!address) {
    say("cannot grant %s: all 8 TiB of addresses are in use", formatSize(bytes).c_str());
    throw DriverError{CUDA_ERROR_OUT_OF_MEMORY};
  }
  extent_.address = *address;
}

Addresses::~Addresses() { spareAddresses().give(extent_); }

Mapping::Mapping(Extent extent, CUmemGenericAllocationHandle handle) : extent_(extent) {
  check(counted(driver().memMap(extent.address, extent.bytes, 0, handle, 0)));
}

Mapping::Mapping(Extent extent, CUmemGenericAllocationHandle handle, const Accessors& accessors)
    : Mapping(extent, handle) {
  allow(accessors);
}

Mapping::~Mapping() { counted(driver().memUnmap(extent_.address, extent_.bytes)); }

void Mapping::allow(const Accessors& accessors) const {
  std::vector<CUmemAccessDesc> access;
  for (const CUdevice device : accessors) {
    access.push_back({{CU_MEM_LOCATION_TYPE_DEVICE, device}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
  }
  check(counted(driver().memSetAccess(extent_.address, extent_.bytes, access.data(), access.size())));
}

std::unique_ptr<Chunk> Chunk::create(CUmemLocation location, std::size_t bytes, const Accessors& accessors) {
  std::unique_ptr<Chunk> chunk(new Chunk(location, bytes));
  return chunk->fill(accessors) ? std::move(chunk) : nullptr;
}

bool Chunk::fill(const Accessors& accessors) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = location_;
  if (handle_ == 0) {
    const CUresult result = counted(driver().memCreate(&handle_, bytes_, &properties, 0));
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return false;
    check(result);
  }
  mapping_ = std::make_unique<Mapping>(extent(), handle_, accessors);
  return true;
}

void Chunk::release() {
  mapping_.reset();
  if (handle_ != 0) counted(driver().memRelease(std::exchange(handle_, 0)));
}

}  // namespace huvm
