#pragma once

#include <cstdint>
#include <memory>

#include "base/flat_map.h"
#include "base/sizes.h"
#include "paging/block.h"

namespace huvm {

struct Allocation {
  std::uint64_t id;
  Extent extent;
  /// Null for a small allocation. Launches on their way to the driver share it, since it may be freed under them.
  std::shared_ptr<Block> block;
  bool mayBeTable;
  /// The last launch that named it, on `Sight`'s own count.
  mutable std::uint64_t lastLaunch = 0;

  [[nodiscard]] CUdeviceptr end() const { return extent.address + extent.bytes; }
};

/// The live ones, by address.
class Allocations {
 public:
  void add(const Allocation& allocation) {
    map_.insert(allocation.extent.address, std::make_unique<Allocation>(allocation));
  }
  void remove(CUdeviceptr address) { map_.erase(address); }

  /// The one that holds an address, or null.
  [[nodiscard]] const Allocation* holding(CUdeviceptr address) const {
    const auto* before = map_.around(address).first;
    return before != nullptr && address < before->second->end() ? before->second.get() : nullptr;
  }

  /// A kernel may be given a block's end, or its start less some padding. Nothing else lies within a page of a block.
  [[nodiscard]] const Allocation* namedBy(CUdeviceptr address) const {
    constexpr std::size_t kReach = kPageBytes / 2;
    const auto [before, after] = map_.around(address);
    if (before != nullptr && address < before->second->end() + (before->second->block ? kReach : 0)) {
      return before->second.get();
    }
    return after != nullptr && after->first <= address + kReach && after->second->block ? after->second.get() : nullptr;
  }

  template <typename Visit>
  void forEach(const Visit& visit) const {
    map_.forEach([&](const auto& allocation) { visit(*allocation); });
  }

 private:
  FlatMap<CUdeviceptr, std::unique_ptr<Allocation>> map_;
};

}  // namespace huvm
