// What the kernels of checksums.ptx take and compute. The emulator's stand-ins include this too.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "../base/mix.h"

namespace huvm {

constexpr const char* kSumKernel = "huvm_sum";
constexpr const char* kCompareKernel = "huvm_compare";
constexpr const char* kCopyKernel = "huvm_copy";
constexpr std::size_t kMaxEntries = 32;

/// Each word is multiplied by a key that depends on its place. The products' lower and upper halves are added up apart.
struct alignas(16) Checksum {
  std::uint64_t low = 0;
  std::uint64_t high = 0;

  static constexpr std::uint64_t kStep = 0x9e3779b97f4a7c15;

  void add(std::uint64_t seed, std::uint64_t index, std::uint64_t word) {
    const __uint128_t product = __uint128_t{word} * (mix(seed + index * kStep) | 1);
    low += static_cast<std::uint64_t>(product);
    high += static_cast<std::uint64_t>(product >> 64);
  }
  bool operator==(const Checksum&) const = default;
};

/// Row `y` of the grid adds entry `y`'s memory to its checksum. All addresses are aligned to 16 bytes.
struct SumArguments {
  struct Entry {
    std::uint64_t address;
    /// Of 16 bytes each.
    std::uint64_t pairs;
    std::uint64_t checksum;
  };

  std::uint64_t seed;
  std::uint64_t count;
  std::array<Entry, kMaxEntries> entries;
};

/// Thread `x` compares entry `x`'s two checksums. If they differ it writes `word` to `result`, in pinned memory.
struct CompareArguments {
  struct Entry {
    std::uint64_t one;
    std::uint64_t other;
    std::uint64_t result;
    std::uint64_t word;
  };

  /// Unless this is 0, nothing behind it on its stream runs after a difference.
  std::uint64_t holds;
  std::uint64_t count;
  std::array<Entry, kMaxEntries> entries;
};

/// Copies memory, unless two checksums are equal.
struct CopyArguments {
  std::uint64_t one;
  std::uint64_t other;
  std::uint64_t to;
  std::uint64_t from;
  /// Of 16 bytes each.
  std::uint64_t pairs;
};

static_assert(sizeof(SumArguments) == 784 && sizeof(CompareArguments) == 1040 && sizeof(CopyArguments) == 40,
              "as in checksums.ptx");

}  // namespace huvm
