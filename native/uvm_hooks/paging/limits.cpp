#include "paging/limits.h"

#include <algorithm>
#include <utility>

#include "base/config.h"
#include "base/driver.h"
#include "base/log.h"

namespace huvm {
namespace {

/// With fewer frames than this for blocks, most launches would have to use the host's memory in place.
constexpr std::size_t kLeastFrames = 8;
/// The lock is held while the host's memory is pinned for them.
constexpr std::size_t kFramesPerStep = 8;
/// Unpinning holds up the job's calls, so it goes a chunk a second.
constexpr std::uint64_t kTicksPerUnpin = 100;

}  // namespace

std::size_t Limits::hostBytesFor(std::size_t frames, std::size_t moreBytes) const {
  const std::size_t onCard = frames * card_.frameBytes;
  const std::size_t overflow = excess(blockBytes + pager_.frames.reservedBytes() + moreBytes, onCard);
  // Swapping two pieces takes room for both, and frames never fill to the last byte.
  return overflow > 0 ? overflow + 2 * card_.frameBytes + onCard / 32 : 0;
}

/// A daemon's budget leaves out what foreign processes hold. So if the card is full all the same, a borrower or a
/// neighbour is about to let go, and nothing is pinned or refused for that.
std::size_t Limits::framesToCountOn() const {
  return hasDaemon_ ? card_.budgetBytes / card_.frameBytes : pager_.frames.limit();
}

void Limits::reserveHost(std::size_t bytes, std::size_t neededBytes, std::size_t fixedBytes) {
  if (neededBytes + fixedBytes > hostLimit()) {
    say("cannot grant %s: the card is at its budget of %s, and the host tier at its limit of %s (%s)",
        formatSize(bytes).c_str(), formatSize(framesToCountOn() * card_.frameBytes + fixedCardBytes_).c_str(),
        formatSize(card_.hostLimitBytes).c_str(),
        card_.hostLimitBytes < ownHostLimit_ ? "the daemon sets it" : "raise --host-memory");
    throw DriverError{CUDA_ERROR_OUT_OF_MEMORY};
  }
  if (!tiers_.hostCanGive(fixedBytes) || (!config().inPlace && !tiers_.pin(neededBytes))) {
    say("cannot grant %s: the machine, or the job's cgroup, has no host memory left", formatSize(bytes).c_str());
    throw DriverError{CUDA_ERROR_OUT_OF_MEMORY};
  }
}

void Limits::admit(std::size_t bytes, std::size_t roomBytes) {
  reserveHost(bytes, hostBytesFor(framesToCountOn(), roomBytes), 0);
  peakBytes_ = std::max(peakBytes_, blockBytes + roomBytes);
}

bool Limits::admitFixed(std::size_t bytes) {
  const std::size_t keptBytes =
      std::max(pager_.frames.onCard(), pager_.frames.reserved() + kLeastFrames) * card_.frameBytes;
  const bool onCard = bytes <= excess(card_.budgetBytes, keptBytes) && hasRoomOn(card_.context, bytes);
  if (onCard) {
    card_.budgetBytes -= bytes;
    fixedCardBytes_ += bytes;
  } else {
    reserveHost(bytes, hostBytesFor(framesToCountOn()), std::min(bytes, SIZE_MAX / 2));
    tiers_.fixedBytes += bytes;
  }
  return onCard;
}

void Limits::releaseFixed(std::size_t bytes, bool onCard) {
  (onCard ? fixedCardBytes_ : tiers_.fixedBytes) -= bytes;
  if (onCard) card_.budgetBytes += bytes;
}

bool Limits::yield(std::size_t bytes, Lock& lock) {
  Frames& frames = pager_.frames;
  const std::size_t before = frames.cardBytes();
  const std::size_t count =
      std::min(bytes / card_.frameBytes, excess(frames.onCard(), frames.reserved() + kLeastFrames));
  const std::size_t needed = hostBytesFor(frames.onCard() - count);
  if (needed > hostLimit() || !tiers_.pin(needed) || !retireFrames(count)) return false;
  frames.starve();
  Fences lastUses;
  for (FrameId frame = 0; frame < frames.count(); ++frame) {
    if (frames.isRetired(frame)) lastUses.add(frames.lastUses(frame));
  }
  lastUses.awaitBriefly(lock);
  releaseFrames();
  return frames.cardBytes() < before;
}

void Limits::want(std::size_t budgetBytes, std::size_t fairBytes, std::size_t hostLimitBytes) {
  const std::size_t most = config().gpuMemory.value_or(SIZE_MAX);
  wantedBudget_ = std::min(budgetBytes, most);
  wantedHostLimit_ = std::min(hostLimitBytes, ownHostLimit_);
  // The job's own guess at its budget counts only until it has been told.
  greatestBudget_ =
      std::max({std::exchange(told_, true) ? greatestBudget_ : 0, wantedBudget_, std::min(fairBytes, most)});
  hasDaemon_ = true;
  approach();
}

void Limits::lift() {
  want(greatestBudget_, 0, ownHostLimit_);
  hasDaemon_ = false;
}

void Limits::approach() {
  const std::size_t wanted = excess(wantedBudget_, fixedCardBytes_);
  if (wanted > card_.budgetBytes) {
    card_.budgetBytes = wanted;
    pager_.relax();
  }
  const std::size_t granted = hostBytesFor(suspended ? 0 : pager_.frames.limit()) + tiers_.fixedBytes;
  card_.hostLimitBytes = std::max(wantedHostLimit_, std::min(card_.hostLimitBytes, granted));
  if (wanted < card_.budgetBytes) lowerBudget(wanted);
}

bool Limits::advance() {
  const std::size_t before = card_.budgetBytes;
  if (told_) approach();
  const std::size_t over = excess(pager_.frames.onCard(), card_.budgetBytes / card_.frameBytes);
  const bool retiring = retireFrames(over) || card_.budgetBytes < before;

  const std::uint64_t traffic = journal_.counters.toHost + journal_.counters.fromHost;
  if (std::exchange(hostTraffic_, traffic) != traffic) quietSince_ = tiers_.ticks();
  if (tiers_.ticks() >= quietSince_ + kTicksPerUnpin) {
    quietSince_ = tiers_.ticks();
    tiers_.unpin(hostBytesFor(pager_.frames.limit(), excess(peakBytes_, blockBytes)));
  }
  return retiring || releaseFrames();
}

void Limits::lowerBudget(std::size_t wanted) {
  const Frames& frames = pager_.frames;
  const std::size_t least = std::max(wanted, (frames.reserved() + kLeastFrames) * card_.frameBytes);
  const std::size_t next = std::max(least, excess(frames.cardBytes(), kFramesPerStep * card_.frameBytes));
  for (std::size_t budget = next; budget < card_.budgetBytes; budget += card_.frameBytes) {
    const std::size_t needed = hostBytesFor(budget / card_.frameBytes);
    if (needed > hostLimit()) continue;
    if (needed == 0 || config().inPlace || tiers_.pin(needed)) card_.budgetBytes = budget;
    return;
  }
}

/// The frames that are empty go first, and then those whose data was used least recently.
bool Limits::retireFrames(std::size_t count) {
  if (count == 0) return false;
  std::vector<std::pair<Frames::Price, FrameId>> offers;
  for (const FrameId frame : pager_.frames.forBlocks()) {
    const Frames::Price price = pager_.frames.price(frame, 0, card_.frameBytes);
    // Of equals the last goes, since plans fill frames from the first.
    if (price != Frames::kNotForSale) offers.emplace_back(price, -frame);
  }
  std::ranges::sort(offers);
  offers.resize(std::min(offers.size(), count));
  for (const auto& [price, negated] : offers) pager_.retire(-negated);
  return !offers.empty();
}

/// True if some must wait for the GPU.
bool Limits::releaseFrames() {
  Frames& frames = pager_.frames;
  if (!frames.isReleasing()) return false;
  if (pager_.lookups > 0) return true;
  std::vector<bool> done(frames.count());
  for (FrameId frame = 0; frame < frames.count(); ++frame) {
    done[frame] = frames.isRetired(frame) && frames.chunk(frame).isFilled() && frames.lastUses(frame).passed();
  }
  if (std::ranges::count(done, true) == 0) return true;
  pager_.ranges.hide([&](FrameId frame) { return done[frame]; });
  for (FrameId frame = 0; frame < frames.count(); ++frame) {
    if (done[frame]) frames.release(frame);
  }
  pager_.ranges.restore();
  return true;
}

}  // namespace huvm
