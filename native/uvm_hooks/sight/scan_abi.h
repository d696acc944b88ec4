// What the kernel of scan.ptx takes and gives. The emulator's stand-in includes this too.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace huvm {

constexpr const char* kScanKernel = "huvm_scan";

/// In pinned host memory. The kernel adds to the counts.
struct ScanReport {
  /// Words that lie in the used part of the address space, and in no known extent.
  std::uint32_t hits;
  /// Words that lie in its unused part, and so can only be data.
  std::uint32_t misses;
  std::uint64_t alarm;
  /// The hits, as many as fit, in no order.
  std::array<std::uint64_t, 65536> words;
};

/// A table may also hold sizes, and two of those side by side can read as an address.
constexpr bool mayBeTwoSizes(std::uint64_t word) { return static_cast<std::uint32_t>(word + (1U << 24)) < 1U << 25; }

struct ScanArguments {
  struct Known {
    std::uint64_t address;
    std::uint64_t bytes;
  };

  /// Aligned to a word.
  std::uint64_t table;
  std::uint64_t words;
  std::uint64_t space;
  std::uint64_t spaceBytes;
  std::uint64_t usedBytes;
  std::uint64_t report;
  /// Unless this is 0 the launch is a guard. It then counts nothing. At a hit it writes this to the report, and lets
  /// nothing behind it on its stream run. It passes over words that `mayBeTwoSizes`.
  std::uint64_t alarm;
  std::uint64_t knownCount;
  std::array<Known, 128> known;
};

static_assert(sizeof(ScanArguments) == 2112 && offsetof(ScanArguments, known) == 64, "as in scan.ptx");

}  // namespace huvm
