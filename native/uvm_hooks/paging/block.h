#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "transfer/tiers.h"

namespace huvm {

using FrameId = int;
constexpr FrameId kNoFrame = -1;

struct Block;

/// The part of a block that lies in one frame, and the unit of paging. It can move to any frame, but always to the same
/// bytes of it, since frames map whole and the block's address never changes.
struct Piece : Cargo {
  Block* block;
  std::size_t index;
  std::size_t begin;
  std::size_t end;
  /// If it has a frame, its data is there. If it has a backing, its data is there too. With neither, it has none yet.
  FrameId frame = kNoFrame;

  [[nodiscard]] std::size_t bytes() const { return end - begin; }
};

/// Addresses for one block at a time. Its mappings are a cache: they outlive the block, and may show frames that hold
/// other blocks' data until a launch names it.
struct Range {
  struct Window {
    FrameId frame = kNoFrame;
    /// Null while the job is suspended, or the block is concealed.
    std::unique_ptr<Mapping> mapping;
  };

  Range(std::size_t capacity, std::size_t offset, std::size_t frameBytes)
      : capacity(capacity),
        offset(offset),
        addresses((offset + capacity + frameBytes - 1) / frameBytes * frameBytes),
        windows((offset + capacity + frameBytes - 1) / frameBytes) {}

  std::size_t capacity;
  /// How far into the first frame a block starts.
  std::size_t offset;
  Addresses addresses;
  std::vector<Window> windows;
  /// The plan's frame for each piece. Empty unless the range belongs to the plan.
  std::vector<FrameId> planned;
  Block* block = nullptr;
  /// Whether a block has had it since the cache was last trimmed.
  bool recent = false;
  /// The launches that went through these addresses, and the frees of its blocks.
  Fences used;
};

struct Block {
  Range* range = nullptr;
  std::vector<Piece> pieces;
  /// What a launch must wait for before it touches the block.
  Fences pending;
  /// On the pager's clock, which counts allocations and launches.
  std::uint64_t lastUse = 0;
  /// When a kernel last named it, on a clock that counts launches.
  std::uint64_t lastKernel = 0;
  /// How many launches that name it are between the hook and the driver. It does not move until they are through.
  int pins = 0;
  /// Until a launch has named it, it holds nothing worth copying.
  bool named = false;
  /// Part of it has been fetched ahead of need since a launch last named it.
  bool prefetched = false;
  /// All of it is on the card where it belongs, mapped, and nowhere else: a launch has nothing to do for it.
  bool settled = false;
  bool freed = false;
  std::size_t piecesOnCard = 0;
  /// Its entry in the pager's list, while any piece is on the card.
  std::list<Block*>::iterator recency;
};

}  // namespace huvm
