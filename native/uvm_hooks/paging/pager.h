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
  /// Then this makes its addresses show the frames that it is in.
  void map(Block& block, Lock& lock);

  /// Starts a copy ahead of need, if it is safe and makes sense.
  void move(Piece& piece, Place to);
  /// Takes a piece off the card, if there is room elsewhere.
  void moveOut(Piece& piece);
  /// For a lease that has shrunk: moves the block's pieces in these chunks of a donor to the host.
  void evacuate(Block& block, const std::vector<Extent>& chunks);
  /// Writes the least recently used pieces back ahead of need, so that the next fault does not wait for that.
  void keepRoom();
  /// A whole free frame, at the cost of whatever must leave it.
  FrameId emptyFrame();

  /// Whether the job has ever been short of memory.
  [[nodiscard]] bool pressured() const { return pressured_; }

  Frames frames;
  Ranges ranges;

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
  void writeBack(Piece& piece, Place to);
  void leave(Piece& piece);
  Place makeRoom(std::size_t bytes);
  [[nodiscard]] Extent extentOf(const Piece& piece) const;

  const Card& card_;
  Tiers& tiers_;
  /// The blocks with a piece in a frame, least recently used first.
  std::list<Block*> recency_;
  std::uint64_t clock_ = 0;
  bool pressured_ = false;
  bool evicted_ = false;
};

}  // namespace huvm
