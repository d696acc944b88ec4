#include "sight/buffers.h"

#include <algorithm>

#include "sight/scanner.h"

namespace huvm {

Buffer* Buffers::at(CUdeviceptr address) const {
  const Allocation* allocation = find_(address).allocation;
  if (allocation == nullptr) return nullptr;
  Buffer* buffer = &allocation->whole;
  if (allocation->tensors) {
    const auto after = allocation->tensors->upper_bound(address);
    if (after == allocation->tensors->begin()) return nullptr;
    buffer = &std::prev(after)->second;
    if (address - buffer->extent.address >= buffer->extent.bytes) return nullptr;
  }
  if (std::exchange(buffer->era, era_) != era_) {
    buffer->content = std::max(buffer->content, Buffer::Content::unread);
    buffer->reach.reset();
  }
  return buffer;
}

void Buffers::cover(CUdeviceptr address) const {
  const Allocation* allocation = find_(address).allocation;
  if (allocation == nullptr || at(address) != nullptr) return;
  auto& tensors = *allocation->tensors;
  const auto after = tensors.upper_bound(address);
  const Extent before =
      after != tensors.begin() ? std::prev(after)->second.extent : Extent{allocation->extent.address, 0};
  const CUdeviceptr begin = before.address + before.bytes;
  const CUdeviceptr end = after != tensors.end() ? after->first : allocation->end();
  if (address >= begin && address < end) tensors[begin].extent = {begin, end - begin};
}

void Buffers::extendReach(Buffer& buffer, const std::vector<Pointer>& pointers) const {
  if (!buffer.reach) return;
  std::vector<Extent>& reach = *buffer.reach;
  const std::size_t before = reach.size();
  for (const Pointer& pointer : pointers) {
    const Allocation* allocation = find_(pointer.address).allocation;
    const Extent extent = allocation != nullptr ? allocation->extent : Extent{pointer.address, 0};
    const auto isSame = [&](Extent other) { return other.address == extent.address && other.bytes >= extent.bytes; };
    if (std::ranges::none_of(reach, isSame)) reach.push_back(extent);
    if (reach.size() > Scanner::kMaxKnown) return buffer.reach.reset();
  }
  if (reach.size() == before) return;
  // A launch that is given the buffer names all of its reach, so that must fit on the card with ease.
  std::size_t bytes = 0;
  for (const Extent extent : reach) {
    const auto [arena, allocation] = find_(extent.address);
    if (allocation == nullptr) continue;
    bytes += allocation->extent.bytes;
    if (bytes > arena->ledger().budget() / 2) return buffer.reach.reset();
  }
}

}  // namespace huvm
