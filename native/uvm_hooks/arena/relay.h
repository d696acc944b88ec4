#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>

#include "base/short_list.h"
#include "cuda/abi.h"

namespace huvm {

/// One kernel may build a table of pointers for the next. So a kernel that shares a small allocation with one of the
/// last few also names that one's blocks.
class Relay {
 public:
  using Ids = ShortList<std::uint64_t, 8>;
  using Blocks = ShortList<CUdeviceptr, 8>;
  struct Named {
    Ids smallIds;
    Blocks blocks;
  };

  /// Takes what a kernel's own arguments name, and gives the blocks that it inherits, the likeliest first.
  Blocks pass(Named own);

 private:
  struct Entry {
    Named named;
    /// A library may go on using a table for many kernels. So the first to name it stays, for as long as that lasts.
    Ids firstFor;
    std::uint64_t at;
    std::uint64_t sharedAt;
  };

  std::deque<Entry> recent_;
  std::uint64_t clock_ = 0;
};

}  // namespace huvm
