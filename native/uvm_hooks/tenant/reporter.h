#pragma once

#include <cstdint>
#include <string>
#include <tuple>

#include "arena/arena.h"
#include "arena/steward.h"
#include "tenant/socket.h"

namespace huvm {

/// All that the hook tells the daemon and the recorder: a greeting, records and stats. It takes the paging mutex
/// itself.
class Reporter {
 public:
  Reporter(const Arena& arena, Steward& steward, Socket& daemon, Socket& recorder)
      : arena_(arena), steward_(steward), daemon_(daemon), recorder_(recorder) {}

  void greet(Socket& socket);
  /// Sends the records so far. Stats go with them, or if they are due, or if `withStats` says so.
  void report(bool withStats);
  /// The next daemon starts afresh.
  void forgetDaemon() { streaming_ = false, timing_ = true; }
  void setTiming(bool timing) { timing_ = timing; }
  /// When the job last made a call, or what it holds changed.
  [[nodiscard]] Time activeAt() const { return activeAt_; }

 private:
  /// Other jobs depend on these, so the daemon hears of a change at once.
  using Holdings = std::tuple<Suspension::State, std::size_t, std::size_t, std::size_t, std::size_t>;

  std::string encode(const Status& status);

  const Arena& arena_;
  Steward& steward_;
  Socket& daemon_;
  Socket& recorder_;
  /// The daemon gets records only once the job has evicted something.
  bool streaming_ = false;
  bool timing_ = true;
  Holdings reported_;
  std::uint64_t callsAtStats_ = 0;
  Time activeAt_;
  Time nextStats_;
};

}  // namespace huvm
