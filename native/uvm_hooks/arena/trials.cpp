#include "arena/trials.h"

#include <algorithm>

#include "base/config.h"
#include "base/patience.h"

namespace huvm {
namespace {

/// A trial proves nothing if other threads keep blocks mapped, or if it outlasts the patience. It is repeated then, but
/// a job in which that always happens must not crawl.
constexpr std::uint8_t kMaxAttempts = 4;
constexpr Clock::duration kTrialPatience = 1s;

std::uint32_t codeOf(const Launch& launch) { return launch.familyCode != 0 ? launch.familyCode : launch.code; }

}  // namespace

template <typename Predicate>
bool Trials::concealAll(const Ticket& ticket, const Predicate& matches) {
  const auto isNamed = [&](const Block& block) {
    return std::ranges::any_of(ticket.accesses, [&](const Access& access) { return access.block.get() == &block; });
  };
  bool all = true;
  allocations_.forEach([&](const Allocation& allocation) {
    Block* block = allocation.block.get();
    if (block != nullptr && matches(*block) && !pager_.conceal(*block) && !isNamed(*block)) all = false;
  });
  return all;
}

void Trials::beginIfDue(const Launch& launch, Ticket& ticket, Lock& lock) {
  if (!launch.followsPointers || launch.namesAll || launch.mayWait) return;
  if (codeOf(launch) >= attempts_.size()) attempts_.resize(codeOf(launch) + 1);
  if (!config().check && (!pager_.hasBeenShort() || launch.isBlind || attempts_[codeOf(launch)] >= kMaxAttempts))
    return;
  // A collective here may be waiting for another device's next launch.
  const Fences work = Stream::jobWork(card_.context);
  launch.stream->context() == card_.context ? await(work, lock) : work.awaitFor(kTrialPatience, lock);
  if (!pollFor(kTrialPatience, lock, [&] { return !ranges_.isLookedUp(); })) return;
  if (concealAll(ticket, [](const Block&) { return true; })) ticket.mappingsAtTrial = ranges_.mappings();
  ticket.onTrial = true;
  ++ongoing_;
}

void Trials::concealExposed(const Launch& launch, Ticket& ticket) {
  if (!launch.followsPointers || !pager_.hasBeenShort()) return;
  const auto isExposed = [](const Block& block) {
    return std::ranges::any_of(block.pieces, [](const Piece& piece) { return piece.state() != Piece::State::onCard; });
  };
  if (exposuresConcealed_ != pager_.exposures() && !ranges_.isLookedUp() && concealAll(ticket, isExposed)) {
    exposuresConcealed_ = pager_.exposures();
  }
  ticket.onTrial = launch.isFirst && !launch.mayWait;
  if (ticket.onTrial) ++ongoing_;
}

void Trials::end(const Launch& launch, const Ticket& ticket, bool hasRun) {
  --ongoing_;
  if (codeOf(launch) >= attempts_.size()) return;
  std::uint8_t& attempts = attempts_[codeOf(launch)];
  const bool passed = hasRun && ticket.mappingsAtTrial == ranges_.mappings();
  attempts = passed ? kMaxAttempts : std::min<int>(attempts + 1, kMaxAttempts);
}

void Trials::awaitEnd(Lock& lock) const {
  pollFor(2 * kTrialPatience, lock, [&] { return ongoing_ == 0; });
}

bool Trials::await(const Fences& work, Lock& lock) {
  if (!config().check) return work.awaitFor(kTrialPatience, lock);
  work.await(lock);
  return true;
}

}  // namespace huvm
