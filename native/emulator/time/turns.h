#pragma once

#include <atomic>
#include <vector>

#include "emulator/machine/shared_file.h"
#include "emulator/time/links.h"

namespace huvm::emulator {

/// One clock for several processes. They take turns: only the one that is furthest behind runs, for a short span of
/// modelled time, sharing the links with what the others had running when their own turns ended. As only one runs at a
/// time, the outcome does not depend on the real scheduler.
class Turns {
 public:
  static constexpr double kLength = 250e3;

  explicit Turns(const Machine& machine);

  /// Ends this process's turn, and waits for its next at `time`. Returns the time at which it goes on, which is later
  /// than `time` if the others had given up waiting for it.
  double pass(double time, const std::vector<Route>& routes);
  [[nodiscard]] std::vector<Route> othersRoutes() const;

 private:
  static constexpr int kMaxParticipants = 32;
  static constexpr int kMaxRoutes = 64;
  struct Seat {
    /// 0 until the participant arrives.
    std::atomic<int> pid;
    std::atomic<bool> away;
    std::atomic<double> time;
    std::atomic<int> routeCount;
    std::array<Route, kMaxRoutes> routes;
  };
  struct Table {
    /// The number of turns so far times kMaxParticipants, plus the index of the one whose turn it is.
    std::atomic<unsigned> turn;
    /// When the latest turn began.
    std::atomic<double> time;
    std::array<Seat, kMaxParticipants> seats;
  };

  /// Gives the turn to the participant that is furthest behind, unless `turn` is over already.
  void handOver(unsigned turn);
  void awaitTurn();

  Options::SharedClock options_;
  SharedFile file_;
  Table& table_;
  Seat& seat_;
  bool arrived_ = false;
};

}  // namespace huvm::emulator
