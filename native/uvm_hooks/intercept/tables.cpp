#include "intercept/tables.h"

#include <algorithm>

#include "intercept/process.h"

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
  tables.emplace(where.address, Table{where.bytes, std::move(targets)});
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

void Tables::follow(Launch& launch) const {
  std::vector<CUdeviceptr>& addresses = launch.addresses;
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
