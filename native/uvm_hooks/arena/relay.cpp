#include "arena/relay.h"

#include <algorithm>
#include <iterator>

namespace huvm {
namespace {

/// Enough for a batched product's three tables, and for what a framework does between them.
constexpr std::uint64_t kKernels = 6;
constexpr std::size_t kMaxEntries = 32;

/// Both are sorted, since an optimizer's kernels name hundreds.
bool overlap(const Relay::Ids& some, const Relay::Ids& others) {
  for (const auto *one = some.begin(), *other = others.begin(); one != some.end() && other != others.end();) {
    if (*one == *other) return true;
    ++(*one < *other ? one : other);
  }
  return false;
}

Relay::Ids without(const Relay::Ids& some, const Relay::Ids& others) {
  Relay::Ids rest;
  std::ranges::set_difference(some, others, std::back_inserter(rest));
  return rest;
}

}  // namespace

Relay::Blocks Relay::pass(Named own) {
  ++clock_;
  std::erase_if(recent_, [&](const Entry& entry) { return entry.sharedAt + kKernels < clock_; });
  Blocks inherited;
  if (own.smallIds.empty()) return inherited;
  std::ranges::sort(own.smallIds);
  Ids firstFor = own.smallIds;
  for (auto at = recent_.rbegin(); at != recent_.rend(); ++at) {
    Entry& entry = *at;
    const bool isBuilder = overlap(entry.firstFor, own.smallIds);
    if (!isBuilder && !(entry.at + kKernels >= clock_ && overlap(entry.named.smallIds, own.smallIds))) continue;
    if (isBuilder) {
      entry.sharedAt = clock_;
      firstFor = without(firstFor, entry.firstFor);
    }
    for (const CUdeviceptr block : entry.named.blocks) inherited.push_back(block);
  }
  if (own.blocks.empty()) return inherited;
  if (recent_.size() == kMaxEntries) recent_.pop_front();
  recent_.push_back({std::move(own), std::move(firstFor), clock_, clock_});
  return inherited;
}

}  // namespace huvm
