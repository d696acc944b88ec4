#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "job/launch.h"

namespace huvm {

/// What the job takes for one allocation: one of the hook's, or a tensor that PyTorch's own allocator has cut from one.
/// Only the folder sight/ reads and changes it. It lies in its `Allocation`, so that a launch finds both at once.
struct Buffer {
  enum class Content : std::uint8_t {
    /// Nothing has written to it. Whatever addresses it holds are a former occupant's.
    fresh,
    /// There is no reason to think that it holds addresses.
    plain,
    /// It may have been given some.
    unread,
    /// It has been seen to hold some. It stays a table.
    table,
  };

  Extent extent{};
  Content content = Content::unread;
  /// Set while it is tracked: it was once known in full, and whatever has written to it since was given only these
  /// addresses. So it can point nowhere else.
  std::optional<std::vector<Extent>> reach{};
  /// The guards that read it, if it has had any.
  std::unique_ptr<Fences> guards{};
  /// The kernel that last made it `unread`.
  Site writer = kNoSite;
  /// See `Buffers::forgetContents`.
  std::uint64_t era = 0;
};

}  // namespace huvm
