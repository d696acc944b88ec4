#include "arena/relay.h"

#include <algorithm>

namespace huvm {
namespace {

/// Enough for a batched product's three tables, and for what a framework does between them.
constexpr std::uint64_t kKernels = 6;
constexpr std::size_t kMaxEntries = 32;

bool overlap(const Relay::Ids& some, const Relay::Ids& others) {
  return std::ranges::find_first_of(some, others) != some.end();
}

}  // namespace

Relay::Blocks Relay::pass(const Named& own) {
  ++clock_;
  std::erase_if(recent_, [&](const Entry& entry) { return entry.sharedAt + kKernels < clock_; });
  Blocks inherited;
  if (own.smallIds.empty()) return inherited;
  for (auto at = recent_.rbegin(); at != recent_.rend(); ++at) {
    Entry& entry = *at;
    const bool isBuilder = overlap(entry.firstFor, own.smallIds);
    if (!isBuilder && !(entry.at + kKernels >= clock_ && overlap(entry.named.smallIds, own.smallIds))) continue;
    if (isBuilder) entry.sharedAt = clock_;
    for (const CUdeviceptr block : entry.named.blocks) inherited.push_back(block);
  }
  if (own.blocks.empty()) return inherited;
  Ids firstFor;
  for (const std::uint64_t id : own.smallIds) {
    const auto wasFirst = [&](const Entry& entry) { return std::ranges::count(entry.firstFor, id) > 0; };
    if (std::ranges::none_of(recent_, wasFirst)) firstFor.push_back(id);
  }
  if (recent_.size() == kMaxEntries) recent_.pop_front();
  recent_.push_back({own, std::move(firstFor), clock_, clock_});
  return inherited;
}

}  // namespace huvm
