#include "paging/suspension.h"

#include <algorithm>
#include <utility>

#include "base/config.h"
#include "base/gate.h"

namespace huvm {
namespace {

/// The link must be heard from now and then, and pinning all of a large card takes most of a minute.
constexpr std::size_t kPinBytesPerStep = 2 * kGiB;
/// A tick is 10 ms, or 50 once the job has been idle for a second.
constexpr std::uint64_t kPatienceTicks = 500;

}  // namespace

Suspension::State Suspension::state() const {
  if (stage_ == Stage::running) return State::running;
  if (stage_ == Stage::refused) return State::refused;
  return stage_ >= Stage::away ? State::suspended : State::suspending;
}

bool Suspension::advance() {
  if (abandoned_) return false;
  switch (stage_) {
    case Stage::running:
    case Stage::refused:
      if (!wanted) stage_ = Stage::running;
      if (!wanted || stage_ == Stage::refused) return false;
      Gate::get().close();
      stage_ = Stage::draining;
      break;
    case Stage::draining:
      if (!wanted) {
        letGo(Stage::running);
      } else if (Gate::get().isEmpty() && !Stream::isJobWorking() && tiers_.allCopies().passed()) {
        stage_ = Stage::pinning;
      }
      break;
    case Stage::pinning:
      wanted ? pin() : letGo(Stage::running);
      break;
    case Stage::saving:
      if (!wanted) {
        stage_ = Stage::away;
        break;
      }
      save();
      if (copies_.passed()) release();
      break;
    case Stage::away:
      if (wanted) patience_ = tiers_.ticks() + kPatienceTicks;
      return !wanted && load();
    case Stage::loading:
      if (copies_.passed()) letGo(Stage::running);
  }
  return true;
}

void Suspension::abandon() {
  if (!std::exchange(abandoned_, true) && isHeld()) Gate::get().open();
}

void Suspension::letGo(Stage next) {
  stage_ = next;
  Gate::get().open();
}

/// All of it comes first, so that a refusal has moved nothing. Pinning is also far slower while copies run.
void Suspension::pin() {
  const std::size_t needed = limits_.hostBytesFor(0);
  const std::size_t step = std::min(needed, tiers_.hostBytes() + kPinBytesPerStep);
  if (needed + tiers_.fixedBytes > card_.hostLimitBytes || !tiers_.pin(step)) return letGo(Stage::refused);
  if (step < needed) return;
  leases_.set({});
  stage_ = Stage::saving;
}

bool Suspension::isOnCard(const Piece& piece) const {
  return piece.frame != kNoFrame && !pager_.frames.onHost(piece.frame);
}

/// Even a block that no launch has named is kept, since a kernel may have reached it through a table.
void Suspension::save() {
  const auto onHost = [&](std::size_t bytes) { return tiers_.hasRoom(kHost, bytes) ? kHost : tiers_.forceRoom(bytes); };
  for (Block* block : pager_.ranges.blocks()) {
    for (Piece& piece : block->pieces) {
      if (isOnCard(piece) && !piece.backing) pager_.writeBack(piece, onHost(piece.bytes()));
    }
  }
  const Frames& frames = pager_.frames;
  for (FrameId frame = 0; frame < frames.count(); ++frame) {
    if (!frames.isReserved(frame) || frames.onHost(frame) || stowed_[frame].backing) continue;
    tiers_.save(stowed_[frame], frames.chunk(frame).extent(), onHost(card_.frameBytes));
  }
  copies_ = tiers_.allCopies();
}

void Suspension::release() {
  Frames& frames = pager_.frames;
  pager_.ranges.hide([&](FrameId frame) { return !frames.onHost(frame); });
  for (FrameId frame = 0; frame < frames.count(); ++frame) {
    if (!frames.onHost(frame)) frames.release(frame);
  }
  stage_ = Stage::away;
  patience_ = tiers_.ticks() + kPatienceTicks;
}

/// False while it waits for room on the card. Frames that the budget denies are retired, and in the end those that the
/// card denies, unless they cannot move.
bool Suspension::load() {
  Frames& frames = pager_.frames;
  const auto isFixed = [&](FrameId frame) {
    return frames.isReserved(frame) || (config().inPlace && !frames.isEmpty(frame));
  };
  for (FrameId frame = 0; frame < frames.count(); ++frame) {
    if (isFixed(frame) && !frames.refill(frame)) return false;
  }
  for (auto& [frame, cargo] : stowed_) {
    if (cargo.backing) tiers_.load(cargo, frames.chunk(frame).extent());
  }
  std::vector<FrameId> order = frames.forBlocks();
  std::stable_partition(order.begin(), order.end(), [&](FrameId frame) { return !frames.isEmpty(frame); });
  for (const FrameId frame : order) {
    const bool allowed = frames.cardBytes() + card_.frameBytes <= card_.budgetBytes;
    if (!frames.chunk(frame).isFilled() && !(allowed && frames.refill(frame))) {
      if (allowed && !frames.isEmpty(frame) && tiers_.ticks() < patience_) return false;
      pager_.retire(frame);
    }
    // Each frame's data starts at once, so that the link is busy while the rest is mapped.
    for (std::size_t at = 0; Piece* piece = frames.tenant(frame, at, card_.frameBytes); at = piece->end) {
      pager_.load(*piece);
    }
  }
  pager_.ranges.restore();
  stowed_.clear();
  copies_ = tiers_.allCopies();
  stage_ = Stage::loading;
  return true;
}

}  // namespace huvm
