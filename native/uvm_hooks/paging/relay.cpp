#include "paging/relay.h"

#include <algorithm>

namespace huvm {
namespace {

/// Enough for a batched product's three tables, and for what a framework does between them.
constexpr std::uint64_t kKernels = 6;
constexpr std::size_t kMaxEntries = 32;

bool overlap(const std::vector<std::uint64_t>& some, const std::vector<std::uint64_t>& others) {
  return std::ranges::find_first_of(some, others) != some.end();
}

}  // namespace

std::vector<CUdeviceptr> Relay::pass(Named own) {
  ++clock_;
  std::erase_if(recent_, [&](const Entry& entry) { return entry.sharedAt + kKernels < clock_; });
  std::vector<CUdeviceptr> inherited;
  if (own.smallIds.empty()) return inherited;
  std::vector<std::uint64_t> firstFor = own.smallIds;
  for (auto at = recent_.rbegin(); at != recent_.rend(); ++at) {
    Entry& entry = *at;
    const bool isBuilder = overlap(entry.firstFor, own.smallIds);
    if (!isBuilder && !(entry.at + kKernels >= clock_ && overlap(entry.named.smallIds, own.smallIds))) continue;
    if (isBuilder) entry.sharedAt = clock_;
    std::ranges::copy(entry.named.blocks, std::back_inserter(inherited));
    std::erase_if(firstFor, [&](std::uint64_t id) { return std::ranges::count(entry.firstFor, id) > 0; });
  }
  if (own.blocks.empty()) return inherited;
  if (recent_.size() == kMaxEntries) recent_.pop_front();
  recent_.push_back({std::move(own), std::move(firstFor), clock_, clock_});
  return inherited;
}

}  // namespace huvm
