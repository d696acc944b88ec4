#include "emulator/memory/address_space.h"

#include <sys/mman.h>

namespace huvm::emulator {
namespace {

// A fixed address keeps runs alike.
constexpr CUdeviceptr kHeapHint = 0x2000'0000'0000;
#ifdef __SANITIZE_THREAD__
// It leaves a process little more than a TiB of addresses.
constexpr std::size_t kHeapBytes = std::size_t{128} << 30;
#else
constexpr std::size_t kHeapBytes = std::size_t{4} << 40;
#endif
constexpr int kReserveFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

CUdeviceptr reserveFromKernel(std::size_t bytes, std::size_t alignment, CUdeviceptr hint) {
  require(bytes < SIZE_MAX - alignment, "no address range is that large", CUDA_ERROR_OUT_OF_MEMORY);
  void* padded = mmap(pointerTo(hint), bytes + alignment, PROT_NONE, kReserveFlags, -1, 0);
  require(padded != MAP_FAILED, "no address range of that size is free", CUDA_ERROR_OUT_OF_MEMORY);
  const CUdeviceptr address = roundUp(addressOf(padded), alignment);
  const std::size_t before = address - addressOf(padded);
  if (before > 0) munmap(padded, before);
  munmap(pointerTo(address + bytes), alignment - before);
  return address;
}

}  // namespace

CUdeviceptr AddressSpace::reserve(std::size_t bytes, std::size_t alignment, CUdeviceptr hint) {
  const CUdeviceptr address = reserveFromKernel(bytes, std::max(alignment, kGranule), hint);
  reservations_[address] = bytes;
  return address;
}

void AddressSpace::unreserve(CUdeviceptr address, std::size_t bytes) {
  const Range reservation = reservationAt(address);
  require(bytes > 0 && reservation.address == address && reservation.bytes == bytes, "not a whole reservation");
  require(vacant(address, bytes), "part of the reservation is still mapped");
  munmap(pointerTo(address), bytes);
  reservations_.erase(address);
}

AddressSpace::Range AddressSpace::reservationAt(CUdeviceptr address) const {
  const auto next = reservations_.upper_bound(address);
  if (next == reservations_.begin()) return {};
  const auto [start, bytes] = *std::prev(next);
  return address - start < bytes ? Range{start, bytes} : Range{};
}

void AddressSpace::conceal(CUdeviceptr address, std::size_t bytes) {
  require(mmap(pointerTo(address), bytes, PROT_NONE, kReserveFlags | MAP_FIXED, -1, 0) != MAP_FAILED,
          "the process has too many mappings", CUDA_ERROR_OUT_OF_MEMORY);
}

CUdeviceptr AddressSpace::findRoom(std::size_t bytes) {
  if (heap_.bytes == 0) heap_ = {cursor_ = reserveFromKernel(kHeapBytes, kGranule, kHeapHint), kHeapBytes};
  const std::size_t alignment = bytes >= kGranule ? kGranule : 512;
  // The extra byte leaves a gap, so that an overrun fails.
  const std::size_t needed = bytes + 1;
  for (int wraps = 0; wraps < 2;) {
    const CUdeviceptr address = roundUp(cursor_, alignment);
    if (address + needed > heap_.address + heap_.bytes) {
      cursor_ = heap_.address;
      ++wraps;
    } else if (vacant(address, needed)) {
      cursor_ = address + needed;
      return address;
    } else {
      cursor_ = std::prev(regions_.lower_bound(address + needed))->second.end() + 1;
    }
  }
  throw Refusal{CUDA_ERROR_OUT_OF_MEMORY, "allocations span at most 4 TiB of addresses"};
}

Region& AddressSpace::add(Region region) {
  region.id = ++lastId_;
  const CUdeviceptr address = region.address;
  return regions_.emplace(address, std::move(region)).first->second;
}

void AddressSpace::removeAllOf(const Context& context) {
  std::erase_if(regions_, [&](const auto& entry) { return entry.second.context == &context; });
}

Region* AddressSpace::find(CUdeviceptr address) {
  Region* found = nullptr;
  walk(address, 1, [&](Region& region, std::size_t, std::size_t) { found = &region; });
  return found;
}

bool AddressSpace::vacant(CUdeviceptr address, std::size_t bytes) const {
  const auto next = regions_.lower_bound(address + bytes);
  return next == regions_.begin() || std::prev(next)->second.end() <= address;
}

bool AddressSpace::isDrivers(CUdeviceptr address) {
  return address - heap_.address < heap_.bytes || reservationAt(address).bytes > 0 || find(address) != nullptr;
}

}  // namespace huvm::emulator
