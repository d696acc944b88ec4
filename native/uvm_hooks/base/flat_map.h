#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <utility>
#include <vector>

namespace huvm {

/// An ordered map in a few sorted arrays. The job's own code empties the CPU's caches between two calls of the hook, so
/// a tree would miss them at every level. Any change ends the life of pointers to entries.
template <typename Key, typename Value>
class FlatMap {
 public:
  using Entry = std::pair<Key, Value>;

  /// The last entry whose key is at most `key`, and the one after it. Either may be null.
  [[nodiscard]] std::pair<const Entry*, const Entry*> around(const Key& key) const {
    const std::size_t index = runOf(key);
    const Run& run = runs_[index];
    const auto after = firstAfter(run, key);
    const Entry* next = index + 1 < runs_.size() ? runs_[index + 1].data() : nullptr;
    const Entry* previous = index > 0 ? &runs_[index - 1].back() : nullptr;
    return {after != run.begin() ? &after[-1] : previous, after != run.end() ? &*after : next};
  }

  /// The key must be new.
  void insert(const Key& key, Value value) {
    const std::size_t index = runOf(key);
    Run& run = runs_[index];
    run.emplace(firstAfter(run, key), key, std::move(value));
    if (run.size() < kRunLength) return;
    Run upper(std::move_iterator(run.begin() + kRunLength / 2), std::move_iterator(run.end()));
    run.erase(run.begin() + kRunLength / 2, run.end());
    limits_.insert(limits_.begin() + index, upper.front().first);
    runs_.insert(runs_.begin() + index + 1, std::move(upper));
  }

  /// The key must be there.
  void erase(Key key) {
    const std::size_t index = runOf(key);
    Run& run = runs_[index];
    run.erase(firstAfter(run, key) - 1);
    if (!run.empty() || limits_.empty()) return;
    limits_.erase(limits_.begin() + (index > 0 ? index - 1 : 0));
    runs_.erase(runs_.begin() + index);
  }

  /// In order.
  template <typename Visit>
  void forEach(const Visit& visit) const {
    for (const Run& run : runs_) {
      for (const auto& [key, value] : run) visit(value);
    }
  }
  /// There must be one.
  [[nodiscard]] const Entry& back() const { return runs_.back().back(); }

 private:
  using Run = std::vector<Entry>;
  static constexpr std::size_t kRunLength = 32;

  [[nodiscard]] std::size_t runOf(const Key& key) const {
    return std::upper_bound(limits_.begin(), limits_.end(), key) - limits_.begin();
  }
  static auto firstAfter(const Run& run, const Key& key) {
    return std::find_if(run.begin(), run.end(), [&](const Entry& entry) { return key < entry.first; });
  }

  /// None is empty, unless it is the only one.
  std::vector<Run> runs_ = std::vector<Run>(1);
  /// The least key that belongs in each run after the first.
  std::vector<Key> limits_;
};

}  // namespace huvm
