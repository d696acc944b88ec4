#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <vector>

#include "transfer/stream.h"

namespace huvm {

/// A receive, or a wait for a value, may need a launch that the job has not made yet. If that launch, or a lane that it
/// needs, waited for memory that the first still uses, neither would ever run. So the memory of such work, and of all
/// that is queued behind it, is not let go until it has finished.
class Holds {
 public:
  ~Holds();

  /// The work that was last enqueued on the stream may wait for a later launch.
  void open(Stream& stream);
  /// In any arena. This needs no lock.
  static bool exist();
  [[nodiscard]] bool holdsUp(const Stream* stream) const;
  /// Whether its next work will be, because the legacy stream and blocking streams wait for each other.
  [[nodiscard]] bool holdsUpByDefault(const Stream& stream) const;
  /// For a stream that is held up.
  void defer(const Stream* stream, std::size_t bytes, std::function<void()> letGo);

  /// Lets go of what is no longer held up.
  void release();
  /// The same, after a short wait for each hold that has not had one.
  void await(Lock& lock);

  [[nodiscard]] bool empty() const { return holds_.empty(); }
  /// A block counts once for each launch that names it.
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
