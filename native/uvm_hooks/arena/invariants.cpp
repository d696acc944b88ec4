#include <algorithm>
#include <vector>

#include "arena/machinery.h"

namespace huvm {
namespace {

/// What the blocks hold of everything else.
struct Census {
  std::size_t piecesInFrames = 0;
  std::size_t blocksInFrames = 0;
  /// The stretches of each place that hold backings.
  std::vector<std::vector<Extent>> backings;

  void add(const Backing& backing, std::size_t bytes) {
    const auto sum = [](const std::vector<Extent>& extents) {
      std::size_t total = 0;
      for (const Extent extent : extents) total += extent.bytes;
      return total;
    };
    ensure(sum(backing.extents) == (backing ? bytes : 0), "a backing is as large as its piece");
    ensure(backing.mirror.empty() || (backing.place >= kFirstDonor && sum(backing.mirror) == bytes),
           "only a backing on a donor has a mirror, which is as large");
    std::ranges::copy(backing.extents, std::back_inserter(backings[backing.place]));
    std::ranges::copy(backing.mirror, std::back_inserter(backings[kHost]));
  }
};

void checkPiece(const Machinery& parts, const Piece& piece) {
  const Block& block = piece.block;
  if (block.isSettled()) {
    ensure(piece.state() == Piece::State::onCard, "a settled block is on the card alone");
    const Window::State shown = block.windowOf(piece).state(piece);
    ensure(shown == Window::State::showsPiece || shown == Window::State::released, "a settled block is shown");
  }
  ensure(piece.state() != Piece::State::away || piece.backing(), "a piece that is away has a backing");
  ensure(piece.state() != Piece::State::empty || !piece.backing(), "an empty piece has no backing");
  ensure(piece.formerBacking().empty() || piece.state() == Piece::State::onCard,
         "only a piece on the card alone has a former backing");
  ensure((piece.state() == Piece::State::dropped) == block.isDropped(), "a block is dropped as a whole");
  ensure(!block.isDropped() || !(piece.hasFrame() || piece.backing()), "a dropped piece holds no memory");
  if (!piece.hasFrame()) return;
  ensure(parts.frames.occupant(piece.frame(), piece.begin, piece.end) == &piece, "a piece's frame knows it");
  if (parts.frames.chunk(piece.frame()).isFilled()) return;
  ensure(parts.suspension.isAway() && piece.state() == Piece::State::backed,
         "a piece's frame has memory, unless the job is suspended and the piece is backed");
}

Census checkBlocks(const Machinery& parts) {
  Census census;
  census.backings.resize(kFirstDonor + parts.tiers.donors().size());
  parts.ranges.forEach([&](const Range& range) {
    for (const Window& window : range.windows()) {
      ensure(!window.isMapped() || parts.frames.chunk(window.frame()).isFilled(), "a mapped frame has memory");
    }
    const Block* block = range.block();
    if (block == nullptr) return;
    ensure(&block->range == &range, "a range has its own block");
    ensure(!block->isFreed() || block->isBooked(), "a freed block goes with its last booking");
    for (const Piece& piece : block->pieces) {
      checkPiece(parts, piece);
      census.add(piece.backing(), piece.bytes());
      if (!piece.formerBacking().empty()) census.add({kHost, piece.formerBacking()}, piece.bytes());
    }
    const std::size_t inFrames = std::ranges::count_if(block->pieces, &Piece::hasFrame);
    census.piecesInFrames += inFrames;
    census.blocksInFrames += inFrames > 0 ? 1 : 0;
  });
  for (const auto& [frame, cargo] : parts.suspension.stowed()) census.add(cargo.backing, parts.card.frameBytes);
  return census;
}

void checkStore(const Store& store, std::vector<Extent>& backings) {
  std::ranges::sort(backings, {}, &Extent::address);
  std::size_t bytes = 0;
  CUdeviceptr end = 0;
  for (const Extent extent : backings) {
    ensure(std::exchange(end, extent.address + extent.bytes) <= extent.address, "no two backings overlap");
    bytes += extent.bytes;
  }
  ensure(bytes + store.spareBytes() == store.bytes(), "each byte of a store is spare or in a backing");
}

void checkLedger(const Machinery& parts) {
  const Ledger& ledger = parts.ledger;
  std::size_t live = ledger[Account::fixedOnCard] + ledger[Account::fixedOnHost];
  std::size_t blocks = 0;
  parts.allocations.forEach([&](const Allocation& allocation) {
    live += allocation.extent.bytes;
    if (!allocation.block) return;
    blocks += roundUp(allocation.extent.bytes, kGrainBytes);
    ensure(allocation.block->range.block() == allocation.block.get(), "a live block has its range");
    ensure(!allocation.block->isFreed(), "a live block is not freed");
    ensure(!allocation.block->isDropped() || (allocation.vessel && allocation.vessel->isDropped()),
           "a dropped block is known to be so");
  });
  ensure(live == ledger[Account::live] && blocks == ledger[Account::blocks], "the ledger has the allocations");

  const auto bytesOfFrames = [&](const auto& counts) {
    std::size_t bytes = 0;
    for (FrameId id = 0; id < parts.frames.count(); ++id) bytes += counts(id) ? parts.card.frameBytes : 0;
    return bytes;
  };
  const Frames& frames = parts.frames;
  const auto hasCardMemory = [&](FrameId id) { return !frames.onHost(id) && frames.chunk(id).isFilled(); };
  const auto isInUse = [&](FrameId id) { return !frames.onHost(id) && !frames.isRetired(id); };
  ensure(bytesOfFrames(hasCardMemory) == ledger[Account::cardFrames] &&
             bytesOfFrames(isInUse) == ledger[Account::framesInUse] &&
             bytesOfFrames([&](FrameId id) { return frames.onHost(id); }) == ledger[Account::hostFrames] &&
             bytesOfFrames([&](FrameId id) { return frames.isReserved(id); }) == ledger[Account::smallFrames],
         "the ledger has the frames");

  std::size_t borrowed = 0;
  for (const Donor& donor : parts.tiers.donors()) borrowed += donor.store.heldBytes();
  ensure(parts.tiers.hostStore().heldBytes() == ledger[Account::hostStore] && borrowed == ledger[Account::donorStores],
         "the ledger has the stores");
}

}  // namespace

void checkInvariants(const Machinery& parts) {
  assertLocked();
  Census census = checkBlocks(parts);
  ensure(parts.frames.audit() == census.piecesInFrames, "the frames hold only the pieces of live blocks");
  ensure(parts.pieces.byRecency().size() == census.blocksInFrames, "each block with a frame is in the order of use");
  checkStore(parts.tiers.hostStore(), census.backings[kHost]);
  Place place = kFirstDonor;
  for (const Donor& donor : parts.tiers.donors()) checkStore(donor.store, census.backings[place++]);
  checkLedger(parts);
  parts.remaker.audit();
}

}  // namespace huvm
