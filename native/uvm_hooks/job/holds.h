#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <vector>

#include "transfer/stream.h"

namespace huvm {

/// A receive, or a wait for a value, may not finish until the job has made some later launch. If that launch, or a lane
/// that it needs, waited for memory which the receive still uses, neither would ever run. So such work opens a hold,
/// which lasts until the work is done. Meanwhile its stream is "held up": the memory of the work, and of all that is
/// queued behind it, stays booked.
class Holds {
 public:
  ~Holds();

  /// Opens a hold for the work that was last enqueued on the stream, which may wait for a later launch.
  void open(Stream& stream);
  /// Whether any arena has a hold. This needs no lock.
  static bool exist();
  [[nodiscard]] bool holdsUp(const Stream* stream) const;
  /// Whether the stream needs a new hold because the legacy stream and blocking streams wait for each other.
  [[nodiscard]] bool needsNewHold(const Stream& stream) const;
  /// Calls `letGo` when the stream's latest hold ends. The stream must be held up. `bytes` is what stays booked.
  void defer(const Stream* stream, std::size_t bytes, std::function<void()> letGo);

  /// Ends the holds whose work is done, and makes their deferred calls.
  void release();
  /// Like `release`, but first waits a moment for the holds that have not been waited for before.
  void await(Lock& lock);

  [[nodiscard]] bool empty() const { return holds_.empty(); }
  /// The bytes that the holds keep booked. A block counts once for each launch that names it.
  [[nodiscard]] std::size_t bytes() const;

 private:
  struct Hold {
    Fence until;
    std::size_t bytes = 0;
    std::vector<std::function<void()>> deferred{};
    bool awaited = false;
  };

  std::list<Hold> holds_;
};

}  // namespace huvm
