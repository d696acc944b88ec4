#pragma once

#include <cmath>
#include <deque>
#include <unordered_map>

#include "emulator/machine/ledger.h"
#include "emulator/time/turns.h"
#include "emulator/time/work.h"

namespace huvm::emulator {

/// The modelled time of this process. It moves only when a call costs time or waits, and the GPUs move along with it.
class Clock {
 public:
  Clock(const Machine& machine, Links& links, Ledger& ledger) : machine_(machine), links_(links), ledger_(ledger) {}

  /// Waits for this process's first turn, if it shares its clock with others.
  void start();
  [[nodiscard]] double now() const { return now_; }
  void submit(const WorkPtr& work);
  void spend(double nanoseconds);
  /// False if nothing is left to run, because a wait for a value is in the way.
  bool waitFor(const Work& work);
  /// `work` was submitted with one predecessor more than it named, and `earlier` turns out to be that one.
  void release(const WorkPtr& work, Work& earlier);
  [[nodiscard]] bool busy(Engine engine) { return !engines_[engine].empty(); }

 private:
  struct Running {
    WorkPtr work;
    Flow left;
    double rate = 0, end = INFINITY;
  };

  /// Moves to the next moment at which anything changes, but not past `limit`.
  void step(double limit);
  void share();
  void endFlows();
  void passTurn(double limit);
  void dispatch();
  void run(const WorkPtr& work);
  void finish(Work& work);
  void listRoutes();

  const Machine& machine_;
  Links& links_;
  Ledger& ledger_;
  double now_ = 0;

  /// Work whose predecessors have just finished.
  std::deque<WorkPtr> ready_;
  /// The front of each queue is running.
  std::unordered_map<Engine, std::deque<WorkPtr>> engines_;
  std::vector<Running> running_;
  bool ratesStale_ = false;
  double ratesSince_ = 0, nextEnd_ = INFINITY;
  std::vector<Route> routes_;
  std::vector<double> rates_;

  std::unique_ptr<Turns> turns_;
  double turnEnd_ = INFINITY;
  std::vector<Route> othersRoutes_;
};

}  // namespace huvm::emulator
