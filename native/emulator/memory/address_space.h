#pragma once

#include <algorithm>
#include <map>

#include "emulator/memory/memory.h"
#include "emulator/refusal.h"

namespace huvm::emulator {

struct Allocation;
struct Context;
struct Pool;

inline void* pointerTo(CUdeviceptr address) { return reinterpret_cast<void*>(address); }
inline CUdeviceptr addressOf(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

/// What each GPU may do with some memory, as CU_MEM_ACCESS_FLAGS. The last entry is the CPU's.
using Access = std::array<std::uint8_t, kMaxGpus + 1>;

/// Memory at an address.
struct Region {
  /// The call that made it.
  enum class Kind : std::uint8_t { kAlloc, kPoolAlloc, kMap, kHostAlloc, kHostRegister };

  Kind kind;
  CUdeviceptr address = 0;
  std::size_t bytes;
  std::shared_ptr<Memory> memory;
  /// Whose end frees it. Null for mappings and for pools' allocations.
  Context* context = nullptr;
  std::shared_ptr<Pool> pool{};
  /// Its stream has yet to reach the free: queued work may use it, but no new call.
  bool freed = false;
  Access access{};
  CUmemGenericAllocationHandle handle = 0;
  std::shared_ptr<Allocation> allocation{};
  std::uint64_t id = 0;

  [[nodiscard]] CUdeviceptr end() const { return address + bytes; }
};

/// The unified address space. Its ranges are reserved from the kernel, so they never collide with the program's own.
class AddressSpace {
 public:
  struct Range {
    CUdeviceptr address;
    std::size_t bytes;
  };

  CUdeviceptr reserve(std::size_t bytes, std::size_t alignment, CUdeviceptr hint);
  void unreserve(CUdeviceptr address, std::size_t bytes);
  /// The reservation that holds `address`; 0 bytes if there is none.
  [[nodiscard]] Range reservationAt(CUdeviceptr address) const;
  /// Makes a reserved range inaccessible to the CPU again.
  static void conceal(CUdeviceptr address, std::size_t bytes);

  /// A free address for an allocation. One that was freed is not reused for long, so that stale pointers fail.
  CUdeviceptr findRoom(std::size_t bytes);
  Region& add(Region region);
  void remove(CUdeviceptr address) { regions_.erase(address); }
  void removeAllOf(const Context& context);

  Region* find(CUdeviceptr address);
  [[nodiscard]] bool vacant(CUdeviceptr address, std::size_t bytes) const;
  /// False for the program's ordinary, pageable memory.
  bool isDrivers(CUdeviceptr address);

  /// Calls visit(region, offset in it, bytes) for each part of a range, up to the first gap. Returns the bytes visited.
  template <typename Visit>
  std::size_t walk(CUdeviceptr address, std::size_t bytes, Visit visit) {
    auto next = regions_.upper_bound(address);
    if (next == regions_.begin()) return 0;
    std::size_t done = 0;
    for (--next; done < bytes && next != regions_.end(); ++next) {
      Region& region = next->second;
      const std::size_t offset = address + done - region.address;
      if (offset >= region.bytes) break;
      const std::size_t part = std::min(bytes - done, region.bytes - offset);
      visit(region, offset, part);
      done += part;
    }
    return done;
  }

 private:
  std::map<CUdeviceptr, Region> regions_;
  std::map<CUdeviceptr, std::size_t> reservations_;
  Range heap_{};
  CUdeviceptr cursor_ = 0;
  std::uint64_t lastId_ = 0;
};

}  // namespace huvm::emulator
