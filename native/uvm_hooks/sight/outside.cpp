#include "sight/outside.h"

#include <algorithm>
#include <cstring>

#include "base/sizes.h"

namespace huvm {

void scanOnHost(const void* data, std::size_t bytes, Findings& findings) {
  const Extent space = addressSpace();
  const std::size_t usedBytes = usedAddressBytes();
  for (std::size_t at = 0; at + sizeof(CUdeviceptr) <= bytes; at += sizeof(CUdeviceptr)) {
    CUdeviceptr word = 0;
    std::memcpy(&word, static_cast<const char*>(data) + at, sizeof word);
    if (word - space.address >= space.bytes) continue;
    word - space.address < usedBytes ? findings.addresses.push_back(word) : void(++findings.misses);
  }
  findings.hits = findings.addresses.size();
}

void Outside::write(Extent where, const std::vector<CUdeviceptr>& targets) {
  const CUdeviceptr end = where.address + where.bytes;
  for (auto at = uploads_.lower_bound(where.address); at != uploads_.end() && at->first < end;) {
    at = at->first + at->second.bytes <= end ? uploads_.erase(at) : std::next(at);
  }
  if (!targets.empty()) uploads_.emplace(where.address, Upload{where.bytes, targets});
}

std::vector<CUdeviceptr> Outside::read(Extent where) const {
  std::vector<CUdeviceptr> targets;
  for (const auto& [address, upload] : uploads_) {
    if (address >= where.address + where.bytes || address + upload.bytes <= where.address) continue;
    std::ranges::copy(upload.targets, std::back_inserter(targets));
  }
  return targets;
}

void Outside::addTargets(std::vector<Pointer>& pointers, Site site) const {
  for (const auto& [texture, address] : textures_) pointers.push_back({address});
  for (const auto& [address, upload] : uploads_) {
    for (const CUdeviceptr target : upload.targets) pointers.push_back({target, site});
  }
}

void Outside::addPinned(Extent extent, CUcontext context, bool cached) {
  pinned_[extent.address] = {extent, context, cached};
  lowest_ = std::min(lowest_.load(), extent.address);
  highest_ = std::max(highest_.load(), extent.address + extent.bytes);
}

const Outside::Pinned* Outside::find(CUdeviceptr address) const {
  const auto after = pinned_.upper_bound(address);
  if (after == pinned_.begin()) return nullptr;
  const Pinned& pinned = std::prev(after)->second;
  return address - pinned.extent.address < pinned.extent.bytes ? &pinned : nullptr;
}

Findings Outside::scanPinned(CUdeviceptr address, Depth depth) const {
  // The lock is held meanwhile, so that the job cannot free the memory.
  constexpr std::size_t kShortBytes = 64 * kKiB;
  constexpr std::size_t kLongBytes = 16 * kMiB;
  const Pinned* pinned = find(address);
  if (pinned == nullptr || (depth == Depth::glance && !pinned->cached)) return {};
  const std::size_t most = depth == Depth::whole && pinned->cached ? kLongBytes : kShortBytes;
  // A kernel may be pointed into the middle of a table.
  const std::size_t before = depth == Depth::whole ? std::min<std::size_t>(address - pinned->extent.address, most) : 0;
  const CUdeviceptr start = roundUp(address - before, sizeof(CUdeviceptr));
  const CUdeviceptr end = std::min(address + most, pinned->extent.address + pinned->extent.bytes);
  Findings findings;
  scanOnHost(reinterpret_cast<const void*>(start), excess(end, start), findings);
  return findings;
}

void Outside::forget(CUcontext context) {
  std::erase_if(textures_, [&](const auto& entry) { return entry.first.first == context; });
  std::erase_if(pinned_, [&](const auto& entry) { return entry.second.context == context; });
}

}  // namespace huvm
