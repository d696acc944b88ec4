#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "paging/block.h"

namespace huvm {

/// A place in one kernel's arguments.
using Site = std::uint64_t;
/// For a pointer that goes to something which is not expected to take a table: a copy, or most of PyTorch's kernels.
constexpr Site kNoSite = 0;

/// An address that a launch is given.
struct Pointer {
  CUdeviceptr address;
  Site site = kNoSite;
  bool mayWrite = true;
};

/// A launch on its way to the driver.
struct Launch {
  Stream* stream = nullptr;
  /// Kernels of the same name and parameters are one kind, which is how plans and traces know them.
  std::uint32_t kind = 0;
  const std::string* name = nullptr;
  /// For a graph: the names of its kernels.
  const std::string* contents = nullptr;
  /// Tells apart even kernels of one kind. What has been learnt of a kernel goes by this.
  std::uint32_t code = 0;
  /// Into the hook's address space.
  std::vector<Pointer> pointers;
  /// Those that may point into pinned host memory.
  std::vector<Pointer> hostPointers;
  /// Its addresses cannot be read.
  bool namesAll = false;
  /// It is a kernel or a graph. A copy or the like reaches only what it is given.
  bool followsPointers = false;
  bool isCollective = false;
  /// It is no kernel, but may write any value, such as half of an address.
  bool writesValues = false;
  /// It may not finish until the job has made some later launch.
  bool mayWait = false;
  /// Nobody has looked for the pointers that it may follow: see `Pager::bookAll`.
  bool isBlind = false;
  /// Its code has not run since the job was first short of memory. `Sight::look` sets this and `isBlind`.
  bool isFirst = false;
  /// It is the hook's, so plans and traces know nothing of it.
  bool isOwn = false;
};

/// What a launch holds of one arena, from before the driver gets it until after.
struct Ticket {
  /// Their blocks are booked.
  std::vector<Access> accesses;
  std::size_t bytes = 0;
  std::uint64_t serial = 0;
  CUevent start = nullptr;
  /// It takes over frames that the launch before it used, so the two must not overlap.
  bool followsOccupant = false;
  /// Blocks that it does not name are unmapped, and its thread must wait for the verdict.
  bool onTrial = false;
  /// If that is so of all of them: the count of mappings at the time.
  std::optional<std::uint64_t> mappingsAtTrial;
};

}  // namespace huvm
