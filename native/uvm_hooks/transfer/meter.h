#pragma once

#include <cstdint>
#include <deque>
#include <random>
#include <vector>

#include "transfer/stream.h"

namespace huvm {

/// Estimates how long the job's streams spend on something, such as waiting for paging. Timing every occasion would
/// cost a few percent, so it times a random one in `odds`, with an event before it and one after it.
class Meter {
 public:
  explicit Meter(std::uint64_t odds) : odds_(odds) {}

  /// Null unless this occasion is timed. The stream must be of the context that the meter is for.
  CUevent start(const Stream& stream);
  /// Two events are never quite at the same time, so an occasion that had no reason to take time does not count.
  void stop(CUevent start, const Stream& stream, bool counts);
  /// The nanoseconds that have become known since this was last asked.
  std::uint64_t harvest();

 private:
  struct Span {
    CUcontext context;
    CUevent start;
    CUevent end;
  };

  CUevent record(const Stream& stream);

  std::uint64_t odds_;
  std::minstd_rand random_;
  std::deque<Span> spans_;
  std::vector<CUevent> spare_;
};

}  // namespace huvm
