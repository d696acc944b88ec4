#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "paging/frames.h"

namespace huvm {

/// Every range of a context. A freed block leaves its range mapped, so a job that repeats soon maps nothing new.
class Ranges {
 public:
  Ranges(const Card& card, const Frames& frames) : card_(card), frames_(frames), accessors_{card.device} {}

  Range& create(std::size_t capacity, std::size_t offset);
  /// The cheapest idle range for a block, among those outside the plan whose frames cost at most `most`. Of free ones
  /// it takes the oldest, so that each step chooses as the last one did, whatever ranges have been added since.
  [[nodiscard]] Range* findIdle(std::size_t bytes, Frames::Price most) const;
  /// Shows `frame` as the range's `index`th. If another was there, the range's launches must be done.
  void map(Range& range, std::size_t index, FrameId frame);
  /// Unmaps the frames that are about to lose their memory.
  void hide(const std::function<bool(FrameId)>& isLeaving);
  /// Maps them again, except those that have retired.
  void restore();
  void allow(CUdevice device);
  /// Every block, also those that were freed under a launch that is still on its way.
  [[nodiscard]] std::vector<Block*> blocks() const;
  /// Keeps the cache bounded for jobs whose sizes never repeat.
  void trim();

 private:
  /// A search passes over most ranges because their first frame is taken, and learns that without visiting them.
  struct Entry {
    std::unique_ptr<Range> range;
    FrameId firstFrame;
    std::uint32_t offset;
    std::uint64_t serial;
  };

  void forEach(const std::function<void(Range&)>& visit) const;
  [[nodiscard]] Frames::Price price(const Range& range, std::size_t bytes, Frames::Price most) const;

  const Card& card_;
  const Frames& frames_;
  Accessors accessors_;
  /// By capacity, then oldest first.
  std::map<std::size_t, std::vector<Entry>> ranges_;
  std::uint64_t created_ = 0;
  std::size_t windowsSinceTrim_ = 0;
};

}  // namespace huvm
