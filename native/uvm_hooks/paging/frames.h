#pragma once

#include <algorithm>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/card.h"
#include "base/sizes.h"
#include "paging/block.h"

namespace huvm {

/// The job's physical memory, in equal frames, and who has which bytes of them. Several pieces can share a frame, so
/// frames can be large, and cheap to map, without waste.
class Frames {
 public:
  /// The price of a stretch of a frame is the latest use of what would have to leave it.
  using Price = std::uint64_t;
  static constexpr Price kFree = 0;
  static constexpr Price kNotForSale = UINT64_MAX;

  /// The stream that a new block is for, or null for any. With room to spare it is not made to wait for another's work.
  struct Taker {
    const Stream* stream = nullptr;
    bool hasChoice = false;
  };

  Frames(const Card& card, Ledger& ledger) : card_(card), ledger_(ledger), accessors_{card.device} {}

  [[nodiscard]] Price price(FrameId frame, std::size_t begin, std::size_t end) const;
  /// Whether a byte, or any of a stretch, has an occupant. Far quicker than its price.
  [[nodiscard]] bool isTaken(FrameId frame, std::size_t at) const { return taken_[frame][at / kGrainBytes]; }
  [[nodiscard]] bool isTaken(FrameId frame, std::size_t begin, std::size_t end) const {
    return (taken_[frame] & grainsOf(begin, end)).any();
  }
  /// Whether a taker that has the choice would have to wait for the stretch's former occupants. It asks the driver.
  [[nodiscard]] bool wouldHoldUp(FrameId frame, std::size_t begin, std::size_t end, const Taker& taker) const;
  /// Of the frames where the stretch is free, the fullest.
  [[nodiscard]] FrameId findFree(std::size_t begin, std::size_t end, bool onHost, const Taker& taker) const;
  [[nodiscard]] FrameId findFree(std::size_t begin, std::size_t end, bool onHost = false) const {
    return findFree(begin, end, onHost, {});
  }
  /// Where in a frame a new block should start, to fill a gap that others have left.
  [[nodiscard]] std::size_t chooseOffset(std::size_t bytes) const;
  /// One of the pieces in the stretch, or null.
  [[nodiscard]] Piece* occupant(FrameId frame, std::size_t begin, std::size_t end) const;

  /// One more frame on the card, if the budget and the card allow it.
  FrameId grow();
  /// A frame in host memory, which the job uses over the link.
  FrameId growOnHost();

  /// Takes a free frame out of use. Its memory goes with `release`, once its `lastUses` have passed.
  void retire(FrameId frame);
  [[nodiscard]] Fences lastUses(FrameId frame) const;
  /// A frame keeps its id, its address and its occupants while it has no memory. Nothing else may map it by then.
  void release(FrameId frame);
  /// False if the card has no room.
  bool refill(FrameId frame);

  /// The stretch must be free. Returns the last uses of its former occupants.
  Fences claim(FrameId frame, std::size_t begin, std::size_t end, Piece* piece);
  void vacate(FrameId frame, std::size_t begin, Fences lastUse);
  /// Takes a free frame away from the blocks, or gives it back.
  Fences reserve(FrameId frame);
  void unreserve(FrameId frame, Fences lastUse);

  /// Lets another device use the frames at their private addresses.
  void allow(CUdevice device);
  /// New frames are no longer shown to a device that is lost.
  void forget(CUdevice device) { std::erase(accessors_, device); }
  [[nodiscard]] const Chunk& chunk(FrameId frame) const { return *frames_[frame].chunk; }
  [[nodiscard]] bool onHost(FrameId frame) const { return frames_[frame].onHost; }
  [[nodiscard]] bool isRetired(FrameId frame) const { return frames_[frame].retired; }
  [[nodiscard]] bool isReserved(FrameId frame) const { return frames_[frame].reserved; }
  [[nodiscard]] bool isEmpty(FrameId frame) const { return frames_[frame].claimedBytes == 0; }
  /// Of those on the card that are in use.
  [[nodiscard]] std::size_t countEmpty() const;
  /// Ids run from 0 to below this.
  [[nodiscard]] FrameId count() const { return static_cast<FrameId>(frames_.size()); }
  /// A frame that has memory, if there is one.
  [[nodiscard]] FrameId any() const;
  /// The frames on the card that blocks can have, in the order in which a plan numbers them.
  [[nodiscard]] std::vector<FrameId> forBlocks() const;

  /// Whether the card refused a frame that the budget allows, because others hold its memory.
  [[nodiscard]] bool starved() const { return starved_; }
  /// Whether some that have retired still have their memory.
  [[nodiscard]] bool isReleasing() const { return ledger_[Account::cardFrames] > ledger_[Account::framesInUse]; }
  /// The card is full, whatever the budget allows.
  void starve() { starved_ = true, mayAsk_ = false; }
  /// Lets the next `grow` ask the card again.
  void retry() { mayAsk_ = true; }
  /// How many frames the job can count on, on the card, with those reserved.
  [[nodiscard]] std::size_t limit() const {
    return std::min(ledger_.pagedBudget() / card_.frameBytes, starved_ ? onCard() : SIZE_MAX);
  }
  /// Whether the budget allows so many more bytes of frames.
  [[nodiscard]] bool canGrowBy(std::size_t bytes) const {
    return (onCard() + 1) * card_.frameBytes + bytes <= limit() * card_.frameBytes;
  }
  /// How many on the card are reserved.
  [[nodiscard]] std::size_t reserved() const { return ledger_[Account::smallFramesOnCard] / card_.frameBytes; }
  /// How many frames of the card are in use, whether or not they have memory at present.
  [[nodiscard]] std::size_t onCard() const { return ledger_[Account::framesInUse] / card_.frameBytes; }
  [[nodiscard]] std::size_t freeBytes() const { return excess(limit() * card_.frameBytes, claimedOnCard_); }

  /// While frozen, no occupant may leave. Calls nest.
  void freeze() { ++freezes_; }
  void thaw() { --freezes_; }
  [[nodiscard]] bool isFrozen() const { return freezes_ > 0; }

  /// Checks its own counts against each other, and gives the number of pieces in them.
  [[nodiscard]] std::size_t audit() const;

 private:
  /// An occupant's bytes of a frame. It is remembered after its piece has left, for as long as the GPU may still be
  /// using the bytes.
  struct Stay {
    std::size_t begin;
    std::size_t end;
    bool live;
    /// Null for a reserved frame.
    Piece* piece;
    Fences lastUse;
  };
  struct Frame {
    std::unique_ptr<Chunk> chunk;
    bool onHost;
    bool reserved = false;
    bool retired = false;
    std::size_t claimedBytes = 0;
    /// Disjoint and in order.
    std::vector<Stay> stays{};
    Charge inUse{};
    Charge small{};
    Charge smallOnCard{};
  };

  using Grains = std::bitset<kMaxFrameBytes / kGrainBytes>;

  static Grains grainsOf(std::size_t begin, std::size_t end) {
    return ~Grains() >> (kMaxFrameBytes - (end - begin)) / kGrainBytes << begin / kGrainBytes;
  }
  FrameId add(std::unique_ptr<Chunk> chunk, bool onHost);
  FrameId addOnCard();

  const Card& card_;
  Ledger& ledger_;
  Accessors accessors_;
  std::vector<Frame> frames_;
  /// The live stays of each frame once more, in little enough memory to stay in the CPU's cache.
  std::vector<Grains> taken_;
  int freezes_ = 0;
  std::size_t claimedOnCard_ = 0;
  bool starved_ = false;
  bool mayAsk_ = true;
};

}  // namespace huvm
