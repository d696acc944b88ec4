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

namespace huvm {

using Lock = std::unique_lock<std::mutex>;

inline std::mutex& pagingMutex() {
  static std::mutex mutex;
  return mutex;
}

}  // namespace huvm
