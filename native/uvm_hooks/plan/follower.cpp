#include "plan/follower.h"

#include <algorithm>

namespace huvm {
namespace {

/// A job that lands further ahead than this has left part of the step out, and its moves are not made up for.
constexpr std::size_t kMaxSkip = 32;

template <std::size_t kSize>
std::uint64_t hashOf(const std::array<std::uint64_t, kSize>& values, std::uint64_t hash) {
  for (const std::uint64_t value : values) hash = (hash ^ (hash >> 29) ^ value) * 0x9e3779b97f4a7c15;
  return hash | 1;
}

}  // namespace

Follower::Keys Follower::Trail::add(Plan::Sighting sighting) {
  std::shift_left(ops_.begin(), ops_.end(), 1);
  ops_.back() = sighting.what * 2 + (sighting.isLaunch ? 1 : 0);
  // Some anchors, such as a library's workspace, are named all the time. Only a change of the set says anything.
  auto* const known = std::ranges::find(anchors_, sighting.anchor);
  const bool isNew = sighting.anchor != 0 && known == anchors_.end();
  if (sighting.anchor != 0) {
    std::shift_left(isNew ? anchors_.begin() : known, anchors_.end(), 1);
    anchors_.back() = sighting.anchor;
  }
  const std::uint64_t shape = hashOf(ops_, 1);
  return {shape, hashOf(anchors_, shape), isNew ? hashOf(anchors_, 1) : 0};
}

Follower::Follower(Plan plan) : plan_(std::move(plan)), keys_(plan_.ops.size()) {
  // The first ops of a step come after the last ones of the step before.
  Trail trail;
  for (std::size_t at = 0; at < 2 * keys_.size() + 8; ++at) {
    keys_[at % keys_.size()] = trail.add(plan_.ops[at % keys_.size()].sighting);
  }
  for (std::size_t at = 0; at < keys_.size(); ++at) {
    exact_.emplace_back(keys_[at].exact, at);
    if (keys_[at].loose != 0) loose_.emplace_back(keys_[at].loose, at);
  }
  std::ranges::sort(exact_);
  std::ranges::sort(loose_);
}

std::optional<Follower::Progress> Follower::see(Plan::Sighting sighting) {
  const Keys keys = trail_.add(sighting);
  const bool wasLost = lost();
  const std::optional<std::size_t> guess = wasLost ? std::nullopt : expected(sighting);
  std::optional<std::size_t> at = guess && keys_[*guess].exact == keys.exact ? guess : nearest(exact_, keys.exact);
  if (!at && keys.loose != 0) at = guess && keys_[*guess].loose == keys.loose ? guess : nearest(loose_, keys.loose);
  if (!at && guess && keys_[*guess].shape == keys.shape) at = guess;
  misses_ = at ? 0 : std::min(misses_, kMaxMisses) + 1;
  if (!at) at = guess;
  if (!at) return std::nullopt;

  const std::size_t size = keys_.size();
  const std::size_t skipped = (*at + size - next_) % size;
  const Progress progress{!wasLost && skipped <= kMaxSkip ? next_ : *at, *at};
  next_ = (*at + 1) % size;
  lapped_ = lapped_ || next_ <= progress.first;
  return progress;
}

/// Libraries add and drop launches as sizes change, but seldom allocations. So an extra launch is no op of the plan,
/// while an allocation is the plan's next one.
std::optional<std::size_t> Follower::expected(Plan::Sighting sighting) const {
  for (std::size_t ahead = 0; ahead <= (sighting.isLaunch ? 0 : 3); ++ahead) {
    const std::size_t at = (next_ + ahead) % keys_.size();
    if (plan_.ops[at].sighting.isLaunch == sighting.isLaunch) return at;
  }
  return std::nullopt;
}

std::optional<std::size_t> Follower::nearest(const Index& index, std::uint64_t key) const {
  // Counting along may have run a little ahead.
  const std::size_t from = (next_ + keys_.size() - std::min(kMaxSkip, keys_.size() / 8)) % keys_.size();
  for (const std::size_t start : {from, std::size_t{0}}) {
    const auto found = std::ranges::lower_bound(index, std::pair(key, start));
    if (found != index.end() && found->first == key) return found->second;
  }
  return std::nullopt;
}

}  // namespace huvm
