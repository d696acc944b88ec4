#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <tuple>

#include "arena/arena.h"
#include "link/socket.h"

namespace huvm {

/// An arena, and its connections to the daemon and the recorder. They run on a thread of their own, so that no launch
/// waits for them. Its functions are called without the paging mutex, unless they say otherwise.
class Link {
 public:
  explicit Link(Card card) : arena(std::move(card)) {}

  /// Greets the daemon, waits a moment for its first leases, and starts the thread.
  void start();
  /// Sends what is left and ends the connections. The arena can still be used.
  void stop();
  /// In a forked child, where the thread is gone and the connections are the parent's.
  void disown();

  /// With the paging mutex: whether the job's thread must call `exchange` itself now.
  bool needsExchange();
  void exchange();

  Arena arena;
  /// Set, with the paging mutex, once the context has ended: its streams and events must not be touched again.
  bool ended = false;

 private:
  /// Other jobs depend on these, so the daemon hears of a change at once.
  using Holdings = std::tuple<Suspension::State, std::size_t, std::size_t, std::size_t, std::size_t>;

  void greet(Socket& socket, const std::string& path);
  void giveUp(const ProtocolError& error);
  void report(bool withStats);
  void listen(Message until, Clock::time_point deadline);
  void apply(Message type, Reader& reader);
  Clock::duration pause();
  void finishDraining();
  void goOnAlone(Clock::time_point now);
  /// Runs `change` with the paging mutex, unless the context has ended.
  void steer(const std::function<void()>& change);
  Holdings holdings();
  std::string stats();

  std::mutex talking_;
  std::thread thread_;
  Socket daemon_;
  Socket recorder_;
  std::atomic<bool> stopped_ = false;
  /// The daemon gets records only once the job has been short of memory.
  bool streaming_ = false;
  bool timing_ = true;
  /// Whether the arena has more to do than can wait for the next tick.
  bool hurried_ = false;
  Holdings reported_;
  /// Why the daemon was last given up on, so that it is said once.
  std::string complaint_;
  std::uint64_t callsAtStats_ = 0;
  std::uint64_t callsAtExchange_ = 0;
  Clock::time_point nextConnect_;
  /// When the job last made a call, or what it holds changed.
  Clock::time_point activeAt_;
  Clock::time_point nextStats_;
  Clock::time_point leasesEnd_ = Clock::time_point::max();
  Clock::time_point suspensionEnd_ = Clock::time_point::max();
};

}  // namespace huvm
