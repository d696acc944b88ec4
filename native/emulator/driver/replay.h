// The kernel that stands in for those of a job. The replayer has the same in PTX for real cards.
#pragma once

#include "emulator/driver/driver.h"

namespace huvm::emulator {

/// Every name that has this in it is the replay kernel, so that a replay can tell its kernels apart.
constexpr const char* kReplayKernel = "huvm_replay";

/// The stamp of page `p` of an entry must be `expect << 32 | p`, unless `expect` is 0, and is set to `write << 32 | p`,
/// unless `write` is 0.
struct ReplayEntry {
  CUdeviceptr address;
  std::uint64_t bytes;
  std::uint32_t expect, write;
};

/// The kernel's parameters, laid out as in a launch's buffer.
struct ReplayArguments {
  /// Where mismatches are counted, or the complement of that address, which no pager can see.
  CUdeviceptr errors;
  std::uint64_t nanoseconds;
  std::uint32_t count;
  std::array<ReplayEntry, 160> entries;
};

void checkReplay(const std::string& name, const ReplayArguments& arguments);

/// Some variants use pointers in memory. With "indirect" in its name, an entry's address is where the true one is
/// kept. With "publish", it only stores the second entry's address at the first one's. With "forward", it stores the
/// word at that address instead.
///
/// With "count" in its name, it adds the first entry's `write` to that entry's stamps, so that running it twice shows.
/// With "random", it also writes a word after the first entry's first stamp that is never the same twice.
/// With "backwards", the first entry's address is its end. With "span", it fills the words from the first entry's
/// address up to the second's.
Work replayWork(const std::string& name, const ReplayArguments& arguments, const Context& context);

}  // namespace huvm::emulator
