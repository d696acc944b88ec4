// Ordering. The host runs ahead of the GPU, so the hook's state describes the end of the queues, and a fence says when
// the GPU will have caught up with an entry.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "base/clock.h"
#include "base/lock.h"
#include "base/short_list.h"
#include "cuda/abi.h"

namespace huvm {

class Stream;

/// Passed once the first `serial` pieces of work of a stream are done.
struct Fence {
  Stream* stream;
  std::uint64_t serial;
};

/// A set of fences, which has passed once all of them have. Only the latest fence of each stream is kept.
class Fences {
 public:
  Fences() = default;
  explicit Fences(Fence fence) { add(fence); }
  void add(Fence fence);
  void add(const Fences& others);
  [[nodiscard]] auto begin() const { return fences_.begin(); }
  [[nodiscard]] auto end() const { return fences_.end(); }
  /// Whether the set has `fence`, or a later one of the same stream.
  [[nodiscard]] bool covers(Fence fence) const;

  /// Whether they are known to have passed.
  [[nodiscard]] bool passed() const;
  /// Asks the driver whether they have, and records the events that this takes. Work on a lost stream will never run,
  /// so it counts as passed.
  [[nodiscard]] bool poll() const;
  /// Like `poll`, but leaves out the fences of `stream` and of the hook's lanes.
  [[nodiscard]] bool pollOthers(const Stream* stream) const;
  /// Whether some of the work was on a stream that has been lost, and may not have been done.
  [[nodiscard]] bool failed() const;
  /// Blocks this thread, without the lock, until they have passed. Releases the lock only if they have not.
  void await(Lock& lock) const;
  /// Like `await`, but gives up after `patience`, for work that may be waiting for this very thread. False if it gave
  /// up, or a stream has died.
  bool awaitFor(Clock::duration patience, Lock& lock) const;

 private:
  friend class Stream;
  static std::size_t orderOf(Fence fence);

  /// In the order of their streams, of which a job may have thousands.
  ShortList<Fence, 2> fences_;
};

/// One of the job's streams, or one of the hook's lanes. Fences point to it, so it is never deleted, only reopened.
class Stream {
 public:
  /// Starts to follow a stream of the job's. A per-thread stream gets an event after every piece of work, since no
  /// other thread could record one there later.
  static Stream& open(CUcontext context, CUstream handle);
  /// A new stream for the hook's own copies. One that is `remote` is in a donor's context, which the job may outlive.
  static Stream& openLane(CUcontext context, bool remote = false);
  /// The handle is going away, but its work may go on.
  void close();
  /// Whether a thread is in `Fences::await` with one of its events.
  [[nodiscard]] bool isAwaited() const;
  /// Destroys a lane that nobody awaits. It waits for the lane's copies, of which there are none unless a context ends.
  void destroyLane();
  /// The context is gone, and its events with it.
  static void forget(CUcontext context);
  /// Events cannot be recorded on a stream that is being captured, and any stream may join a capture. So for as long as
  /// there is one, all work is marked at once.
  static void beginCapture();
  static void endCapture();
  static bool isAnyCaptured();
  /// All that the job has sent so far, to one context or to any.
  static Fences jobWork(std::optional<CUcontext> context = std::nullopt);
  /// Asks whether all of the job's work is done. It adds nothing to the job's streams.
  static bool pollJobWork();

  [[nodiscard]] CUcontext context() const { return context_; }
  [[nodiscard]] CUstream handle() const { return handle_; }
  [[nodiscard]] CUdevice device() const { return device_; }
  [[nodiscard]] bool remote() const { return remote_; }
  /// Whether the driver makes the two wait for each other: one is the legacy stream, and the other a blocking stream.
  [[nodiscard]] bool synchronizesWith(const Stream& other) const;
  /// Asks whether its context has died.
  [[nodiscard]] bool isDead() const;
  /// Whether this is a remote lane whose context has died. From then on it is lost: its fences fail, and its errors are
  /// not the job's.
  bool checkLost();

  /// Comes before each launch, and marks the legacy stream if its work came last and this is another stream. An event
  /// there waits for all blocking streams, so if it were recorded later, it could end up behind work that waits for a
  /// later launch.
  void markLegacy();
  /// Comes before work that may wait for a later launch. Marks this stream and those that it synchronizes with, since
  /// any later mark of theirs would be behind that work.
  void markBeforeHold();
  /// Notes that one more piece of work has been enqueued.
  Fence advance();
  Fence tail() { return {this, enqueued_}; }
  /// Records an event for the work so far, so that a later wait for it need not include what comes after.
  void mark();
  /// Learns which of its marks have passed.
  void catchUp();
  /// Makes all later work wait for the fences. True if the stream now has to wait for one of the hook's lanes.
  bool wait(const Fences& fences);

  /// For the job's streams: the serial of the latest launch, and whether the stream has had to wait for a lane since
  /// the last launch was recorded.
  std::uint64_t lastLaunch = 0;
  bool stalled = false;

 private:
  friend class Fences;
  /// Shared with the threads that are blocked on it, so that it is not recorded anew under them.
  using Event = std::shared_ptr<CUevent>;
  struct Mark {
    std::uint64_t serial;
    Event event;
  };

  const Event& eventFor(std::uint64_t serial);
  bool poll(std::uint64_t serial);
  void clear();

  std::size_t order_ = 0;
  CUcontext context_ = nullptr;
  CUstream handle_ = nullptr;
  CUdevice device_ = 0;
  bool open_ = false;
  bool blocking_ = false;
  bool lane_ = false;
  bool remote_ = false;
  bool lost_ = false;
  std::uint64_t enqueued_ = 0;
  std::uint64_t marked_ = 0;
  std::uint64_t passed_ = 0;
  std::deque<Mark> marks_;
  std::vector<Event> spareEvents_;
  Fences waited_;
};

}  // namespace huvm
