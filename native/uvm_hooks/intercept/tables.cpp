#include "intercept/tables.h"

#include <algorithm>
#include <cstring>

#include "intercept/launches.h"

namespace huvm {

Tables::ByAddress& Tables::tablesAt(CUdeviceptr address) { return isOurs(address) ? own_ : foreign_; }

void Tables::write(Extent where, std::vector<CUdeviceptr> targets) {
  ByAddress& tables = tablesAt(where.address);
  const CUdeviceptr end = where.address + where.bytes;
  for (auto at = tables.lower_bound(where.address); at != tables.end() && at->first < end;) {
    at = at->first + at->second.bytes <= end ? tables.erase(at) : std::next(at);
  }
  if (targets.empty()) return;
  std::ranges::sort(targets);
  targets.erase(std::unique(targets.begin(), targets.end()), targets.end());
  tables.emplace(where.address, Table{headOf(where.bytes), std::move(targets)});
}

std::vector<CUdeviceptr> Tables::read(Extent where) const {
  std::vector<CUdeviceptr> targets;
  const CUdeviceptr end = where.address + where.bytes;
  for (auto at = own_.lower_bound(excess(where.address, kMaxBytes)); at != own_.end() && at->first < end; ++at) {
    const auto& [address, table] = *at;
    if (address + table.bytes > where.address) std::ranges::copy(table.targets, std::back_inserter(targets));
  }
  return targets;
}

void Tables::addPinned(Extent extent, CUcontext context) {
  pinned_[extent.address] = {extent.address + extent.bytes, context};
  lowest_ = std::min(lowest_.load(), extent.address);
  highest_ = std::max(highest_.load(), extent.address + extent.bytes);
}

void Tables::forget(CUcontext context) {
  std::erase_if(textures, [&](const auto& entry) { return entry.first.first == context; });
  std::erase_if(pinned_, [&](const auto& entry) { return entry.second.context == context; });
}

void Tables::scanForPinned(const void* data, std::size_t bytes, Launch& launch) const {
  // Large arguments are mostly padding, which is full of the host's stale addresses.
  constexpr std::size_t kHeadBytes = 256;
  const CUdeviceptr lowest = lowest_.load(std::memory_order_relaxed);
  const CUdeviceptr highest = highest_.load(std::memory_order_relaxed);
  if (data == nullptr || highest == 0) return;
  for (std::size_t at = 0; at + sizeof(CUdeviceptr) <= std::min(bytes, kHeadBytes); at += sizeof(CUdeviceptr)) {
    CUdeviceptr value = 0;
    std::memcpy(&value, static_cast<const char*>(data) + at, sizeof value);
    if (value >= lowest && value < highest) launch.hostAddresses.push_back(value);
  }
}

std::vector<CUdeviceptr> Tables::readPinned(Extent where) const {
  const auto after = pinned_.upper_bound(where.address);
  if (after == pinned_.begin()) return {};
  const std::size_t bytes = std::min({where.bytes, excess(std::prev(after)->second.end, where.address), kMaxBytes});
  Launch content;
  scan(reinterpret_cast<const void*>(where.address), bytes, content);  // NOLINT(performance-no-int-to-ptr)
  return std::move(content.addresses);
}

void Tables::follow(Launch& launch) const {
  std::vector<CUdeviceptr>& addresses = launch.addresses;
  for (const CUdeviceptr address : launch.hostAddresses) {
    std::ranges::copy(readPinned({address, kMaxBytes}), std::back_inserter(addresses));
  }
  for (const auto& [texture, address] : textures) addresses.push_back(address);
  for (const auto& [address, table] : foreign_) std::ranges::copy(table.targets, std::back_inserter(addresses));
  if (own_.empty()) return;
  std::vector<CUdeviceptr> followed;
  // The list grows on the way, since a table may point to tables.
  for (std::size_t next = 0; next < addresses.size(); ++next) {
    const Allocation* allocation = Process::get().find(addresses[next]).allocation;
    if (allocation == nullptr) continue;
    const std::vector<CUdeviceptr> targets = read(allocation->extent);
    if (targets.empty() || std::ranges::count(followed, allocation->extent.address) > 0) continue;
    followed.push_back(allocation->extent.address);
    std::ranges::copy(targets, std::back_inserter(addresses));
  }
}

}  // namespace huvm
