#include "transfer/extents.h"

#include <algorithm>

namespace huvm {

void Extents::give(Extent extent, Fences lastUse) {
  spareBytes_ += extent.bytes;
  if (lastUse.knownPassed()) {
    insert(extent);
  } else {
    returned_.push_back({extent, std::move(lastUse)});
  }
}

std::optional<CUdeviceptr> Extents::take(std::size_t bytes) {
  while (true) {
    const auto fit = bySize_.lower_bound({bytes, 0});
    if (fit != bySize_.end()) return cut(fit, bytes).address;
    if (returned_.empty()) return std::nullopt;
    reuseOldest();
  }
}

std::vector<Extent> Extents::takeScattered(std::size_t bytes) {
  // Splitting a copy costs less than making it wait for memory that was given back a moment ago.
  while (!returned_.empty() && (readyBytes_ < bytes || returned_.front().lastUse.knownPassed())) reuseOldest();
  std::vector<Extent> extents;
  while (bytes > 0) {
    const auto fit = bySize_.lower_bound({std::min(bytes, bySize_.rbegin()->first), 0});
    extents.push_back(cut(fit, std::min(bytes, fit->first)));
    bytes -= extents.back().bytes;
  }
  return extents;
}

bool Extents::withdraw(Extent extent) {
  while (!returned_.empty()) reuseOldest();
  const auto found = bySize_.find({extent.bytes, extent.address});
  if (found == bySize_.end()) return false;
  cut(found, extent.bytes);
  return true;
}

void Extents::reuseOldest() {
  hazards_.add(returned_.front().lastUse);
  insert(returned_.front().extent);
  returned_.pop_front();
}

void Extents::insert(Extent extent) {
  if (const auto next = byAddress_.find(extent.address + extent.bytes); next != byAddress_.end()) {
    extent.bytes += next->second;
    erase({next->first, next->second});
  }
  if (auto previous = byAddress_.lower_bound(extent.address); previous != byAddress_.begin()) {
    --previous;
    if (previous->first + previous->second == extent.address) {
      extent = {previous->first, previous->second + extent.bytes};
      erase({previous->first, previous->second});
    }
  }
  byAddress_.emplace(extent.address, extent.bytes);
  bySize_.emplace(extent.bytes, extent.address);
  readyBytes_ += extent.bytes;
}

void Extents::erase(Extent extent) {
  byAddress_.erase(extent.address);
  bySize_.erase({extent.bytes, extent.address});
  readyBytes_ -= extent.bytes;
}

Extent Extents::cut(std::set<std::pair<std::size_t, CUdeviceptr>>::iterator from, std::size_t bytes) {
  const Extent whole{from->second, from->first};
  erase(whole);
  if (whole.bytes > bytes) insert({whole.address + bytes, whole.bytes - bytes});
  spareBytes_ -= bytes;
  return {whole.address, bytes};
}

}  // namespace huvm
