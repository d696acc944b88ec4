#include "transfer/store.h"

#include <algorithm>

#include "base/sizes.h"

namespace huvm {

bool Store::growTo(std::size_t bytes, std::size_t limit) {
  while (bytes_ < bytes) {
    const std::size_t size = std::min(chunkBytes_, excess(limit, bytes_) / kPageBytes * kPageBytes);
    std::unique_ptr<Chunk> chunk = size > 0 ? Chunk::create(source_, size, accessors_) : nullptr;
    if (!chunk) return false;
    extents_.give(chunk->extent());
    chunks_.push_back(std::move(chunk));
    bytes_ += size;
  }
  return true;
}

bool Store::makeRoom(std::size_t bytes, std::size_t limit) {
  return hasRoom(bytes, limit) && growTo(bytes_ + excess(bytes, spareBytes()), limit);
}

bool Store::hasRoom(std::size_t bytes, std::size_t limit) const {
  return bytes <= spareBytes() + excess(limit, bytes_) / kPageBytes * kPageBytes;
}

std::size_t Store::growthFor(std::size_t bytes, std::size_t limit) const {
  return std::min(roundUp(excess(bytes, extents_.spareBytes()), chunkBytes_), excess(limit, bytes_));
}

void Store::allow(CUdevice device) {
  if (std::ranges::count(accessors_, device) > 0) return;
  for (const auto& chunk : chunks_) chunk->allow({device});
  accessors_.push_back(device);
}

std::vector<Extent> Store::chunksOver(std::size_t limit) const {
  std::vector<Extent> over;
  std::size_t left = bytes_;
  for (auto chunk = chunks_.rbegin(); left > limit; ++chunk) {
    over.push_back((*chunk)->extent());
    left -= over.back().bytes;
  }
  return over;
}

void Store::shrinkTo(std::size_t limit) {
  if (source_.pinnedIn != nullptr) return;
  for (std::size_t index = chunks_.size(); index-- > 0 && bytes_ > limit;) {
    if (!extents_.withdraw(chunks_[index]->extent())) continue;
    bytes_ -= chunks_[index]->extent().bytes;
    leaving_.emplace_back(std::move(chunks_[index]), extents_.hazards());
  }
  std::erase(chunks_, nullptr);
  release();
}

void Store::release() {
  std::erase_if(leaving_, [](const auto& entry) { return entry.second.poll(); });
}

std::size_t Store::heldBytes() const {
  std::size_t held = bytes_;
  for (const auto& [chunk, lastUse] : leaving_) held += chunk->extent().bytes;
  return held;
}

}  // namespace huvm
