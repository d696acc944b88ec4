#pragma once

#include <cstddef>
#include <list>

#include "paging/ranges.h"

namespace huvm {

/// Moves pieces on and off the card. A plan only tells it early what it would otherwise do at a fault, and which frames
/// to prefer, so no plan can make it lose data. Left alone, it evicts what was used least recently.
class Pager {
 public:
  Pager(const Card& card, Tiers& tiers) : frames(card), ranges(card, frames), card_(card), tiers_(tiers) {}

  /// Gives a new block its addresses: those of `planned`, or any. Without a plan it gets its frames now as well.
  void open(Block& block, std::size_t bytes, Range* planned);
  /// The block's last uses must be in its range's fences.
  void close(Block& block);

  /// Enqueues what it takes for a pinned block to be on the card. True if that was a fault.
  bool bringIn(Block& block);
  /// Then, once there is no doubt about its data, this makes its addresses show the frames that it is in.
  void settle(Block& block, Lock& lock);

  /// Unmaps a block, unless a launch may be using it.
  void conceal(Block& block);
  /// Maps all of a block's addresses, to whatever frames, for a call that looks them up. It counts as named.
  void show(Block& block);

  /// Starts a copy ahead of need, if it is safe and makes sense.
  void move(Piece& piece, Place to);
  /// Takes a piece off the card, if there is room elsewhere.
  void moveOut(Piece& piece);
  /// Gives a piece on the card a copy elsewhere, or overwrites it from that copy.
  void writeBack(Piece& piece, Place to);
  void load(Piece& piece);
  /// Writes the least recently used pieces back ahead of need, so that the next fault does not wait for that.
  void keepRoom();
  /// A whole free frame, at the cost of whatever must leave it.
  FrameId emptyFrame();
  /// Evicts what is in a frame, and takes it out of use.
  void retire(FrameId frame);
  /// After the budget has grown: there is no need to evict until the card is full again.
  void relax() { tight_ = false; }

  /// Whether the job has ever been short of memory.
  [[nodiscard]] bool pressured() const { return evictions_ > 0; }
  [[nodiscard]] std::uint64_t evictions() const { return evictions_; }

  Frames frames;
  Ranges ranges;
  /// How many calls that look addresses up are on their way to the driver. Nothing is unmapped under them.
  int lookups = 0;

 private:
  void touch(Block& block);
  [[nodiscard]] static FrameId plannedFrame(const Piece& piece);
  Frames::Price coldPrice();
  FrameId findOnCard(const Piece& piece);
  FrameId findAnyOnCard(std::size_t begin, std::size_t end);
  FrameId findOnHost(std::size_t begin, std::size_t end);
  FrameId findBetter(const Piece& piece);

  void enter(Piece& piece, FrameId frame);
  void clear(FrameId frame, std::size_t begin, std::size_t end);
  void evict(Piece& piece);
  void leave(Piece& piece);
  Place makeRoom(std::size_t bytes);
  [[nodiscard]] Extent extentOf(const Piece& piece) const;

  const Card& card_;
  Tiers& tiers_;
  /// The blocks with a piece in a frame, least recently used first.
  std::list<Block*> recency_;
  std::uint64_t clock_ = 0;
  std::uint64_t evictions_ = 0;
  bool tight_ = false;
  bool evicted_ = false;
};

}  // namespace huvm
