// Every lock of the hook, in the order in which they may be taken:
//
//  1. Process::opening_  lets one thread at a time set up a context's pager, which includes greeting the daemon.
//  2. Link::talking_     guards one link's sockets. A launch takes it only in lockstep, or ahead of its recorder.
//  3. pagingMutex()      guards all else: every pager, stream, store and journal, and the address space.
//
// The gate (gate.h) is waited for with the paging mutex, which the wait releases.
// The table of kernels and cuInit each have a mutex of their own, which is never held together with another.
//
// Nobody waits for the job's work on the GPU, or for the daemon, while holding the paging mutex: that work may itself
// be waiting for a launch from another thread. So the job's own call runs outside it, with the blocks that it names
// pinned. A function that takes a `Lock&` may release it for a while, and its caller can rely only on pinned blocks.
// The exceptions are the end of a context, when its work is over anyway, and an event that cannot be recorded.
#pragma once

#include <mutex>
#include <thread>

namespace huvm {

using Lock = std::unique_lock<std::mutex>;

inline std::mutex& pagingMutex() {
  static std::mutex mutex;
  return mutex;
}

/// Waits, without the lock, for what may in turn be waiting for this thread. It gives up after about a second.
template <typename Condition>
void pollBriefly(Lock& lock, const Condition& isDone) {
  // Polls are counted, not timed, so that a busy machine changes nothing.
  constexpr int kQuickPolls = 2000;
  constexpr int kSlowPolls = 6000;
  for (int polls = 0; polls < kQuickPolls + kSlowPolls && !isDone(); ++polls) {
    lock.unlock();
    if (polls >= kQuickPolls) std::this_thread::sleep_for(std::chrono::microseconds(100));
    lock.lock();
  }
}

}  // namespace huvm
