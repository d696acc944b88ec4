// Ordering. The host runs ahead of the GPU, so the hook's state describes the end of the queues, and a fence says when
// the GPU will have caught up with an entry.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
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

/// Passed once all of them are. Only the latest of each stream is kept.
class Fences {
 public:
  Fences() = default;
  explicit Fences(Fence fence) { add(fence); }
  void add(Fence fence);
  void add(const Fences& others);
  [[nodiscard]] auto begin() const { return fences_.begin(); }
  [[nodiscard]] auto end() const { return fences_.end(); }
  /// Whether they cannot pass before `fence` does.
  [[nodiscard]] bool covers(Fence fence) const;

  /// Whether they are known to have passed.
  [[nodiscard]] bool passed() const;
  /// Asks the driver whether they have, and records the events that this takes. Work on a lost stream will never run,
  /// so it counts as passed.
  [[nodiscard]] bool poll() const;
  /// The same for those of the job's other streams alone. Work on `stream` would come after the rest anyway.
  [[nodiscard]] bool pollOthers(const Stream* stream) const;
  /// Whether some of the work was on a stream that has been lost, and may not have been done.
  [[nodiscard]] bool failed() const;
  /// Blocks this thread, without the lock, until they have passed. Releases the lock only if they have not.
  void await(Lock& lock) const;
  /// The same for work that may be waiting for this very thread. False if it gave up, or the work has failed.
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
  /// Only its own thread can name a per-thread stream, so that one gets an event after every piece of work.
  static Stream& open(CUcontext context, CUstream handle);
  /// A new stream for the hook's own copies. One that is `remote` is in a donor's context, which the job may outlive.
  static Stream& openLane(CUcontext context, bool remote = false);
  /// The handle is going away, but its work may go on.
  void close();
  /// Whether a thread is in `Fences::await` with one of its events.
  [[nodiscard]] bool isAwaited() const;
  /// For a lane that nobody awaits. It waits for the lane's copies, of which there are none unless a context ends.
  void destroyLane();
  /// The context is gone, and its events with it.
  static void forget(CUcontext context);
  /// Events cannot be recorded on a stream that is being captured, and any stream may join a capture. So for as long as
  /// there is one, all work is marked at once.
  static void beginCapture();
  static void endCapture();
  static bool isAnyCaptured();
  /// All that the job has sent to a context so far.
  static Fences jobWork(CUcontext context);
  /// Asks whether all of the job's work is done. It adds nothing to the job's streams.
  static bool pollJobWork();

  [[nodiscard]] CUcontext context() const { return context_; }
  [[nodiscard]] CUstream handle() const { return handle_; }
  [[nodiscard]] CUdevice device() const { return device_; }
  [[nodiscard]] bool remote() const { return remote_; }
  /// One of the two is the legacy stream, and the other is a blocking stream of its context.
  [[nodiscard]] bool synchronizesWith(const Stream& other) const;
  /// Asks whether its context has died.
  [[nodiscard]] bool isDead() const;
  /// The same for a remote lane, which from then on is lost: its fences fail, and its errors are not the job's.
  bool checkLost();

  /// An event on the legacy stream waits for all blocking streams and holds them up, so it must not come after work of
  /// theirs, which may be waiting for a later launch. This comes before each launch, and records it in time.
  void markLegacy();
  /// Notes that one more piece of work has been enqueued.
  Fence advance();
  Fence tail() { return {this, enqueued_}; }
  /// Records an event for the work so far, so that a later wait for it need not include what comes after.
  void mark();
  /// Learns which of its marks have passed.
  void catchUp();
  /// Makes all later work wait for the fences. True if that took a wait for a lane.
  bool wait(const Fences& fences);

  /// Kept for the job's streams: the serial of the latest launch, and whether it has had to wait for a lane since.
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
