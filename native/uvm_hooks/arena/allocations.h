#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "paging/block.h"

namespace huvm {

struct Allocation {
  std::uint64_t id;
  Extent extent;
  /// Null for a small allocation. Launches on their way to the driver share it, since it may be freed under them.
  std::shared_ptr<Block> block;
  bool mayBeTable;
};

/// The live ones, by address.
struct Allocations : std::map<CUdeviceptr, Allocation> {
  /// The one that holds an address, or null.
  [[nodiscard]] const Allocation* holding(CUdeviceptr address) const {
    const auto after = upper_bound(address);
    if (after == begin()) return nullptr;
    const Allocation& allocation = std::prev(after)->second;
    return address - allocation.extent.address < allocation.extent.bytes ? &allocation : nullptr;
  }
};

}  // namespace huvm
