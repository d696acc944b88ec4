#pragma once

#include <cstdint>
#include <deque>
#include <random>
#include <vector>

#include "transfer/stream.h"

namespace huvm {

/// Estimates how long the job's streams wait for paging. Timing every call would cost a few percent, so it times a
/// random one in 64, with an event before the pager's work and one after it.
class StallMeter {
 public:
  /// Null unless this call is sampled. The stream must be of the context that the meter is for.
  CUevent start(const Stream& stream);
  /// Two events are never quite at the same time, so a call that had no reason to stall does not count.
  void stop(CUevent start, const Stream& stream, bool mayHaveStalled);
  /// The nanoseconds that have become known since this was last asked.
  std::uint64_t harvest();

 private:
  struct Span {
    CUcontext context;
    CUevent start;
    CUevent end;
  };

  CUevent record(const Stream& stream);

  std::minstd_rand random_;
  std::deque<Span> spans_;
  std::vector<CUevent> spare_;
};

}  // namespace huvm
