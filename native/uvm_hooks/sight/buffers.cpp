#include "sight/buffers.h"

#include <algorithm>

#include "sight/scanner.h"

namespace huvm {

Buffer* Buffers::holding(CUdeviceptr address) const {
  const auto* before = buffers_.around(address).first;
  return before != nullptr && address - before->first < before->second->extent.bytes ? before->second.get() : nullptr;
}

Buffer* Buffers::at(CUdeviceptr address) {
  Buffer* buffer = holding(address);
  if (buffer == nullptr) {
    const auto [arena, allocation] = find_(address);
    if (allocation == nullptr || allocation->isCutUp) return nullptr;
    buffer = holding(allocation->extent.address);
    if (buffer == nullptr)
      (buffer = &addFresh(allocation->extent, arena->card().context))->content = Buffer::Content::unread;
  }
  if (std::exchange(buffer->era, era_) != era_) {
    buffer->content = std::max(buffer->content, Buffer::Content::unread);
    buffer->reach.reset();
  }
  return buffer;
}

Buffer& Buffers::addFresh(Extent extent, CUcontext context) {
  if (const Buffer* former = holding(extent.address)) buffers_.erase(former->extent.address);
  remove(extent);
  auto buffer = std::make_unique<Buffer>(Buffer{extent, context, Buffer::Content::fresh});
  buffer->era = era_;
  Buffer& added = *buffer;
  buffers_.insert(extent.address, std::move(buffer));
  return added;
}

void Buffers::remove(Extent within) {
  while (true) {
    const auto* last = buffers_.around(within.address + within.bytes - 1).first;
    if (last == nullptr || last->first < within.address) return;
    buffers_.erase(last->first);
  }
}

void Buffers::removeAllOf(CUcontext context) {
  std::vector<CUdeviceptr> gone;
  buffers_.forEach([&](const auto& buffer) {
    if (buffer->context == context) gone.push_back(buffer->extent.address);
  });
  for (const CUdeviceptr address : gone) buffers_.erase(address);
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
