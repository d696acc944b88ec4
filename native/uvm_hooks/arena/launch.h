#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "paging/block.h"

namespace huvm {

/// A launch on its way to the driver.
struct Launch {
  Stream* stream = nullptr;
  std::uint32_t kernel = 0;
  const std::string* name = nullptr;
  /// The values in its arguments that lie in the hook's address space.
  std::vector<CUdeviceptr> addresses;
  /// Those that may lie in pinned host memory.
  std::vector<CUdeviceptr> hostAddresses;
  /// Set when its addresses cannot be read.
  bool namesAll = false;
  bool followsPointers = false;
  /// Its kernel is declared to take pointers to pointers.
  bool takesTable = false;
  /// It also names the blocks that the relay gives it.
  bool inherits = false;
  /// It may not finish until the job has made some later launch.
  bool mayWait = false;
};

/// What a launch holds of one arena, from before the driver gets it until after.
struct Ticket {
  /// They are pinned.
  std::vector<std::shared_ptr<Block>> blocks;
  std::size_t bytes = 0;
  std::uint64_t serial = 0;
  CUevent start = nullptr;
  /// It takes over frames that the launch before it used, so the two must not overlap.
  bool followsTenant = false;
  /// Only what it names is mapped, and must stay so until it is done.
  bool onTrial = false;
};

}  // namespace huvm
