#include <cstring>

#include "emulator/driver/entry.h"

namespace huvm::emulator {
namespace {

/// The size of an attribute's value.
std::size_t sizeOf(int attribute) {
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
    case CU_POINTER_ATTRIBUTE_MAPPED:
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
      return sizeof(int);
    default:
      return sizeof(std::uint64_t);
  }
}

/// Empty where the attribute does not apply to this kind of memory.
std::optional<std::uint64_t> attributeOf(const Region& region, int attribute, CUdeviceptr address) {
  const Place place = region.memory->place;
  // For a mapping, the range is the whole reservation.
  const auto range = region.kind == Region::Kind::kMap ? driver().addresses.reservationAt(address)
                                                       : AddressSpace::Range{region.address, region.bytes};
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return addressOf(region.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return isHost(place) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return address;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return isHost(place) ? std::optional<std::uint64_t>(address) : std::nullopt;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return region.id;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      if (!isHost(place)) return driver().deviceOf(place);
      return region.context != nullptr ? driver().deviceOf(region.context->gpu) : 0;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return range.address;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return range.bytes;
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      return region.address;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      return region.bytes;
    case CU_POINTER_ATTRIBUTE_MAPPED:
      return 1;
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
      return Driver::accessOf(region, driver().current());
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return region.pool ? addressOf(region.pool->handle) : 0;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return 0;
    default:
      throw Refusal{CUDA_ERROR_INVALID_VALUE, "the emulator has no such attribute"};
  }
}

/// Writes the attribute, or 0 where there is none.
bool answer(char* value, int attribute, CUdeviceptr address) {
  const Region* region = driver().live(address);
  const auto found = region != nullptr ? attributeOf(*region, attribute, address) : std::nullopt;
  const std::uint64_t number = found.value_or(0);
  std::memcpy(&given(value), &number, sizeOf(attribute));
  return found.has_value();
}

}  // namespace

HUVM_CALL(cuPointerGetAttribute, char* value, int attribute, CUdeviceptr address) {
  require(answer(value, attribute, address), "the address is not mapped, or has no such attribute");
}

HUVM_CALL(cuPointerGetAttributes, unsigned count, const int* attributes, char** values, CUdeviceptr address) {
  for (unsigned i = 0; i < count; ++i) answer((&given(values))[i], (&given(attributes))[i], address);
}

HUVM_CALL(cuMemGetAddressRange_v2, CUdeviceptr* start, std::size_t* bytes, CUdeviceptr address) {
  driver().current();
  const Region* region = driver().live(address);
  require(region != nullptr, "the address is not mapped", CUDA_ERROR_NOT_FOUND);
  if (start != nullptr) *start = given(region).address;
  if (bytes != nullptr) *bytes = given(region).bytes;
}

}  // namespace huvm::emulator
