#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "arena/arena.h"
#include "base/flat_map.h"

namespace huvm {

/// An allocation of any context.
struct Found {
  Arena* arena = nullptr;
  const Allocation* allocation = nullptr;
};
/// Gives the allocation that an address names.
using Finder = Found (*)(CUdeviceptr);

/// What the job takes for one allocation: one of the hook's, or a tensor that PyTorch's own allocator has cut from one.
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

  Extent extent;
  CUcontext context;
  Content content = Content::unread;
  /// Set while it is tracked: it was once known in full, and whatever has written to it since was given only these
  /// addresses. So it can point nowhere else.
  std::optional<std::vector<Extent>> reach{};
  /// The latest guard that reads it.
  Fences guard{};
  /// The kernel that last made it `unread`.
  Site writer = kNoSite;
  /// See `Buffers::forgetContents`.
  std::uint64_t era = 0;
};

/// What each buffer may hold. A buffer is entered when it is first asked for.
class Buffers {
 public:
  explicit Buffers(Finder find) : find_(find) {}

  /// Null if the address names none. The pointer lasts until the lock is released.
  Buffer* at(CUdeviceptr address);
  Buffer& addFresh(Extent extent, CUcontext context);
  void remove(Extent within);
  void removeAllOf(CUcontext context);
  /// Makes every buffer `unread`, and ends all tracking.
  void forgetContents() { ++era_; }

  /// Adds what the addresses name to a tracked buffer's reach. Where that grows too large, tracking ends.
  void extendReach(Buffer& buffer, const std::vector<Pointer>& pointers) const;

 private:
  [[nodiscard]] Buffer* holding(CUdeviceptr address) const;

  Finder find_;
  FlatMap<CUdeviceptr, std::unique_ptr<Buffer>> buffers_;
  std::uint64_t era_ = 0;
};

}  // namespace huvm
