#include "paging/small_heap.h"

#include <algorithm>

#include "base/sizes.h"

namespace huvm {
namespace {

/// As the driver and PyTorch's own allocator align, so that libraries choose the same kernels.
constexpr std::size_t kAlignment = 512;

}  // namespace

/// With room to spare, another frame is better than a wait for another stream.
Frames::Taker SmallHeap::takerFor(const Stream* stream) const {
  return {stream, stream != nullptr && !pager_.hasBeenShort() && frames_.canGrowBy(0)};
}

std::optional<CUdeviceptr> SmallHeap::take(std::size_t bytes, const Stream* stream) {
  return extents_.take(roundUp(bytes, kAlignment), [this, stream](const Fences& lastUse) {
    return !takerFor(stream).hasChoice || lastUse.pollOthers(stream);
  });
}

void SmallHeap::give(Extent extent, Fences lastUse) {
  extents_.give({extent.address, roundUp(extent.bytes, kAlignment)}, std::move(lastUse));
}

void SmallHeap::grow(const Stream* stream) {
  const FrameId frame = pager_.emptyFrame(takerFor(stream));
  extents_.give(frames_.chunk(frame).extent(), frames_.reserve(frame));
  reserved_.push_back(frame);
}

std::vector<Extent> SmallHeap::beginSweep() {
  std::vector<Extent> all(reserved_.size());
  std::ranges::transform(reserved_, all.begin(), [&](FrameId frame) { return frames_.chunk(frame).extent(); });
  ++sweeps_;
  return all;
}

void SmallHeap::trim() {
  // Frames that came and went with every step would make every plan out of date.
  const std::size_t slack = std::max(4 * card_.frameBytes, ledger_.pagedBudget() / 16);
  spareAtLastTrim_ = std::min(spareAtLastTrim_, extents_.spareBytes());
  if (extents_.spareBytes() < spareAtLastTrim_ + slack || sweeps_ > 0) return;
  std::erase_if(reserved_, [&](FrameId frame) {
    if (!extents_.withdraw(frames_.chunk(frame).extent())) return false;
    Fences lastUse = swept_;
    lastUse.add(extents_.hazards());
    frames_.unreserve(frame, lastUse);
    return true;
  });
  spareAtLastTrim_ = extents_.spareBytes();
}

}  // namespace huvm
