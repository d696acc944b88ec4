#pragma once

#include <cstddef>

namespace huvm {

constexpr std::size_t kKiB = 1024;
constexpr std::size_t kMiB = 1024 * kKiB;
constexpr std::size_t kGiB = 1024 * kMiB;

/// The driver's unit of physical memory, and by default the least size of a block.
constexpr std::size_t kPageBytes = 2 * kMiB;
/// Blocks start at, and are rounded up to, multiples of this. src/pager/pieces.ts has the same figure.
constexpr std::size_t kGrainBytes = 256 * kKiB;
constexpr std::size_t kMaxFrameBytes = 32 * kMiB;

constexpr std::size_t roundUp(std::size_t bytes, std::size_t unit) { return (bytes + unit - 1) / unit * unit; }
constexpr std::size_t excess(std::size_t bytes, std::size_t limit) { return bytes > limit ? bytes - limit : 0; }

}  // namespace huvm
