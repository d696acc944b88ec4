#include "transfer/extents.h"

#include <algorithm>

namespace huvm {

void Extents::give(Extent extent, Fences lastUse) {
  spareBytes_ += extent.bytes;
  if (lastUse.passed()) {
    insert(extent);
  } else {
    returned_.push_back({extent, std::move(lastUse)});
  }
}

std::optional<CUdeviceptr> Extents::take(std::size_t bytes, const std::function<bool(const Fences&)>& mayWaitFor) {
  for (std::size_t left = returned_.size();; --left) {
    if (const auto whole = fit(bytes)) return cut(*whole, bytes).address;
    if (left == 0) return std::nullopt;
    if (!mayWaitFor || mayWaitFor(returned_.front().lastUse)) {
      reuseOldest();
    } else {
      returned_.push_back(std::move(returned_.front()));
      returned_.pop_front();
    }
  }
}

std::vector<Extent> Extents::takeScattered(std::size_t bytes) {
  // Splitting a copy costs less than making it wait for memory that was given back a moment ago.
  while (!returned_.empty() && (readyBytes_ < bytes || returned_.front().lastUse.passed())) reuseOldest();
  std::vector<Extent> extents;
  while (bytes > 0) {
    const std::size_t most = std::min(bytes, bySize_.back().first.first);
    extents.push_back(cut(*fit(most), most));
    bytes -= extents.back().bytes;
  }
  return extents;
}

bool Extents::withdraw(Extent extent) {
  while (!returned_.empty()) reuseOldest();
  const auto* found = byAddress_.around(extent.address).first;
  if (found == nullptr || *found != std::pair(extent.address, extent.bytes)) return false;
  cut(extent, extent.bytes);
  return true;
}

void Extents::reuseOldest() {
  hazards_.add(returned_.front().lastUse);
  insert(returned_.front().extent);
  returned_.pop_front();
}

void Extents::insert(Extent extent) {
  const auto [before, after] = byAddress_.around(extent.address);
  const std::size_t below = before != nullptr && before->first + before->second == extent.address ? before->second : 0;
  const std::size_t above = after != nullptr && after->first == extent.address + extent.bytes ? after->second : 0;
  if (below > 0) erase({extent.address - below, below});
  if (above > 0) erase({extent.address + extent.bytes, above});
  extent = {extent.address - below, below + extent.bytes + above};
  byAddress_.insert(extent.address, extent.bytes);
  bySize_.insert({extent.bytes, extent.address}, {});
  readyBytes_ += extent.bytes;
}

void Extents::erase(Extent extent) {
  byAddress_.erase(extent.address);
  bySize_.erase({extent.bytes, extent.address});
  readyBytes_ -= extent.bytes;
}

std::optional<Extent> Extents::fit(std::size_t bytes) const {
  const auto* found = bySize_.around({bytes, 0}).second;
  return found != nullptr ? std::optional(Extent{found->first.second, found->first.first}) : std::nullopt;
}

Extent Extents::cut(Extent whole, std::size_t bytes) {
  erase(whole);
  if (whole.bytes > bytes) insert({whole.address + bytes, whole.bytes - bytes});
  spareBytes_ -= bytes;
  return {whole.address, bytes};
}

}  // namespace huvm
