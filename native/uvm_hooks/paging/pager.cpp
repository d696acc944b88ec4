#include "paging/pager.h"

#include <algorithm>

#include "base/config.h"
#include "base/sizes.h"

namespace huvm {
namespace {

bool isDirty(const Piece& piece) { return piece.frame != kNoFrame && piece.block->named && !piece.backing; }

}  // namespace

void Pager::open(Block& block, std::size_t bytes, Range* planned) {
  Range* range = planned != nullptr ? planned : ranges.findIdle(bytes, coldPrice());
  if (range == nullptr) {
    ranges.trim();
    range = &ranges.create(bytes, frames.chooseOffset(bytes));
  }
  block.range = range;
  range->block = &block;
  range->recent = true;
  block.pieces.reserve(range->windows.size());
  for (std::size_t begin = range->offset; bytes > 0; begin = 0) {
    const std::size_t end = std::min(begin + bytes, card_.frameBytes);
    block.pieces.push_back({{}, &block, block.pieces.size(), begin, end});
    bytes -= end - begin;
  }
  touch(block);
  if (planned != nullptr) return;

  // A job that fits must work even if no launch ever shows the block's address.
  ++block.pins;
  for (Piece& piece : block.pieces) {
    FrameId frame = range->windows[piece.index].frame;
    if (frame == kNoFrame) frame = findAnyOnCard(piece.begin, piece.end);
    if (frame == kNoFrame && config().inPlace) frame = findOnHost(piece.begin, piece.end);
    if (frame == kNoFrame) break;
    enter(piece, frame);
    ranges.map(*range, piece.index, frame);
  }
  --block.pins;
}

void Pager::close(Block& block) {
  for (Piece& piece : block.pieces) {
    if (piece.frame != kNoFrame) leave(piece);
    tiers_.drop(piece);
  }
  if (block.range != nullptr) block.range->block = nullptr;
}

bool Pager::bringIn(Block& block) {
  touch(block);
  if (block.settled) return false;
  bool fault = false;
  for (Piece& piece : block.pieces) {
    FrameId frame = kNoFrame;
    if (piece.frame == kNoFrame) {
      frame = findOnCard(piece);
      if (frame == kNoFrame) frame = findOnHost(piece.begin, piece.end);
    } else if (frame = findBetter(piece); frame != kNoFrame) {
      evict(piece);
    }
    if (frame != kNoFrame) {
      fault = fault || piece.backing;
      enter(piece, frame);
    }
  }
  return fault;
}

void Pager::settle(Block& block, Lock& lock) {
  if (block.settled) return;
  // The launch may write, and then no other copy is good.
  for (Piece& piece : block.pieces) tiers_.drop(piece);
  block.named = true;
  Range& range = *block.range;
  const auto showsAnother = [&](const Piece& piece) {
    return range.windows[piece.index].mapping && range.windows[piece.index].frame != piece.frame;
  };
  // Launches that are still queued need the old mapping, and the driver does not wait for them.
  if (std::ranges::any_of(block.pieces, showsAnother)) range.used.await(lock);
  for (const Piece& piece : block.pieces) ranges.map(range, piece.index, piece.frame);
  block.settled = config().inPlace || std::ranges::all_of(block.pieces, [&](const Piece& piece) {
                    return range.planned.empty() ? !frames.onHost(piece.frame) : piece.frame == plannedFrame(piece);
                  });
}

void Pager::conceal(Block& block) {
  if (!block.range->used.passed()) return;
  block.settled = false;
  for (Range::Window& window : block.range->windows) window.mapping.reset();
}

void Pager::show(Block& block) {
  block.named = true;
  for (const Piece& piece : block.pieces) {
    const Range::Window& window = block.range->windows[piece.index];
    if (window.mapping) continue;
    FrameId frame = piece.frame != kNoFrame ? piece.frame : window.frame;
    if (frame == kNoFrame || frames.isRetired(frame)) frame = frames.any();
    if (frame != kNoFrame) ranges.map(*block.range, piece.index, frame);
  }
}

void Pager::move(Piece& piece, Place to) {
  const Place from = piece.backing.place;
  if (to == kCard) {
    const FrameId frame = plannedFrame(piece);
    if (piece.frame != kNoFrame || frames.price(frame, piece.begin, piece.end) == Frames::kNotForSale) return;
    touch(*piece.block);
    piece.block->prefetched = piece.block->prefetched || piece.backing;
    enter(piece, frame);
  } else if (isDirty(piece)) {
    // A launch that is not enqueued yet may still write to a pinned block.
    if (piece.block->pins > 0) return;
    if (const auto place = tiers_.findRoom(piece.bytes(), to)) writeBack(piece, *place);
  } else if (to == kHost && from >= kFirstDonor) {
    const auto canCopy = [&] { return !tiers_.donorAt(from).busy && tiers_.hasRoom(kHost, piece.bytes()); };
    if (!piece.backing.mirror.empty() || canCopy()) tiers_.unstage(piece);
  } else if (to != kHost && from == kHost && piece.frame == kNoFrame) {
    Donor& donor = tiers_.donorAt(to);
    if (!donor.busy && donor.makeRoom(piece.bytes())) tiers_.stage(piece, to);
  }
}

void Pager::moveOut(Piece& piece) {
  if (piece.frame == kNoFrame || piece.block->pins > 0) return;
  if (!isDirty(piece) || tiers_.findRoom(piece.bytes())) evict(piece);
}

void Pager::keepRoom() {
  if (!std::exchange(evicted_, false)) return;
  std::size_t wanted = std::min(8 * card_.frameBytes, card_.budgetBytes / 16);
  for (auto block = recency_.begin(); block != recency_.end() && (*block)->pins == 0; ++block) {
    for (Piece& piece : (*block)->pieces) {
      if (piece.frame == kNoFrame) continue;
      if (isDirty(piece)) {
        const std::optional<Place> place = tiers_.findRoom(piece.bytes());
        if (!place) return;
        writeBack(piece, *place);
      }
      wanted = excess(wanted, piece.bytes());
      if (wanted == 0) return;
    }
  }
}

FrameId Pager::emptyFrame() {
  // Plans leave the last frame for this.
  const std::vector<FrameId> onCard = frames.forBlocks();
  const bool lastIsFree = !onCard.empty() && frames.price(onCard.back(), 0, card_.frameBytes) == Frames::kFree;
  FrameId frame = lastIsFree ? onCard.back() : findAnyOnCard(0, card_.frameBytes);
  if (frame == kNoFrame) frame = findOnHost(0, card_.frameBytes);
  clear(frame, 0, card_.frameBytes);
  return frame;
}

void Pager::retire(FrameId frame) {
  clear(frame, 0, card_.frameBytes);
  frames.retire(frame);
}

void Pager::touch(Block& block) {
  block.lastUse = ++clock_;
  if (block.piecesOnCard > 0) recency_.splice(recency_.end(), recency_, block.recency);
}

FrameId Pager::plannedFrame(const Piece& piece) {
  const std::vector<FrameId>& planned = piece.block->range->planned;
  return planned.empty() ? kNoFrame : planned[piece.index];
}

/// Mapping a frame costs as much as copying it, so anything in the older half will do as a victim if that saves a
/// mapping. That leaves free room unused, which a job near its host limit cannot afford.
Frames::Price Pager::coldPrice() {
  if (!tight_ || recency_.empty() || frames.freeBytes() > card_.budgetBytes / 4) return Frames::kFree;
  if (!tiers_.findRoom(2 * card_.frameBytes)) return Frames::kFree;
  return (recency_.front()->lastUse + clock_) / 2;
}

FrameId Pager::findOnCard(const Piece& piece) {
  const FrameId planned = plannedFrame(piece);
  if (frames.price(planned, piece.begin, piece.end) != Frames::kNotForSale) return planned;
  const FrameId mapped = piece.block->range->windows[piece.index].frame;
  if (mapped != kNoFrame && !frames.onHost(mapped) && frames.price(mapped, piece.begin, piece.end) <= coldPrice()) {
    return mapped;
  }
  return findAnyOnCard(piece.begin, piece.end);
}

FrameId Pager::findAnyOnCard(std::size_t begin, std::size_t end) {
  FrameId frame = frames.findFree(begin, end);
  if (frame == kNoFrame) frame = frames.grow();
  // Frames that a large launch left on the host count against its limit, so they fill up before that is passed.
  if (frame == kNoFrame && frames.hostBytes() > 0 && !tiers_.findRoom(card_.frameBytes)) {
    frame = frames.findFree(begin, end, true);
  }
  return frame != kNoFrame ? frame : frames.findCheapest(begin, end);
}

/// For what must be usable although nothing can leave the card.
FrameId Pager::findOnHost(std::size_t begin, std::size_t end) {
  const FrameId frame = frames.findFree(begin, end, true);
  if (frame != kNoFrame) return frame;
  tiers_.setInPlaceBytes(frames.hostBytes() + card_.frameBytes);
  return frames.growOnHost();
}

/// For a piece that had to make do with another frame than its plan's, or with one on the host.
FrameId Pager::findBetter(const Piece& piece) {
  if (piece.block->pins > 1 || config().inPlace) return kNoFrame;
  const FrameId planned = plannedFrame(piece);
  const bool plannedIsToHave = frames.price(planned, piece.begin, piece.end) != Frames::kNotForSale;
  if (!plannedIsToHave && !frames.onHost(piece.frame)) return kNoFrame;
  if (!tiers_.findRoom(piece.bytes() + 2 * card_.frameBytes)) return kNoFrame;
  return findOnCard(piece);
}

void Pager::enter(Piece& piece, FrameId frame) {
  Block& block = *piece.block;
  clear(frame, piece.begin, piece.end);
  piece.busy.add(frames.claim(frame, piece.begin, piece.end, &piece));
  piece.frame = frame;
  if (block.piecesOnCard++ == 0) block.recency = recency_.insert(recency_.end(), &block);
  try {
    load(piece);
  } catch (...) {
    leave(piece);
    throw;
  }
}

void Pager::load(Piece& piece) {
  if (piece.backing) tiers_.load(piece, extentOf(piece));
  piece.block->pending.add(piece.busy);
}

void Pager::clear(FrameId frame, std::size_t begin, std::size_t end) {
  while (Piece* tenant = frames.tenant(frame, begin, end)) evict(*tenant);
}

void Pager::evict(Piece& piece) {
  if (isDirty(piece)) writeBack(piece, makeRoom(piece.bytes()));
  leave(piece);
  ++evictions_;
  tight_ = evicted_ = true;
}

void Pager::writeBack(Piece& piece, Place to) {
  piece.block->settled = false;
  piece.busy.add(piece.block->range->used);
  tiers_.save(piece, extentOf(piece), to);
}

void Pager::leave(Piece& piece) {
  Block& block = *piece.block;
  Fences lastUse = piece.busy;
  lastUse.add(block.range->used);
  frames.vacate(std::exchange(piece.frame, kNoFrame), piece.begin, std::move(lastUse));
  block.settled = false;
  if (--block.piecesOnCard == 0) recency_.erase(block.recency);
}

Place Pager::makeRoom(std::size_t bytes) {
  if (const auto place = tiers_.findRoom(bytes)) return *place;
  // Copies that were written back ahead of need can be made again.
  for (Block* block : recency_) {
    for (Piece& piece : block->pieces) {
      if (piece.frame != kNoFrame && piece.doubt.knownPassed()) tiers_.drop(piece);
    }
  }
  const auto place = tiers_.findRoom(bytes);
  return place ? *place : tiers_.forceRoom(bytes);
}

Extent Pager::extentOf(const Piece& piece) const {
  return {frames.chunk(piece.frame).extent().address + piece.begin, piece.bytes()};
}

}  // namespace huvm
