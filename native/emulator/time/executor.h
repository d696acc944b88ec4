#pragma once

#include <deque>

#include "emulator/time/work.h"

namespace huvm::emulator {

/// Applies the effects of work in an order meant to expose races: most of it as late as possible, when the program is
/// about to learn that it is complete, and now and then a seeded part of it as early as possible.
class Executor {
 public:
  explicit Executor(std::uint64_t seed) : random_(seed) {}

  void submit(const WorkPtr& work);
  /// Executes `work` and all that it comes after. False if held work is in the way.
  bool complete(Work& work);
  /// Executes all that the clock has finished.
  void catchUp();
  /// A seeded number below `limit`.
  std::size_t pick(std::size_t limit);

 private:
  bool execute(Work& goal);

  std::uint64_t random_;
  /// In order of submission. Only the front is sure not to be executed.
  std::deque<WorkPtr> pending_;
  std::size_t untilRush_ = 0;
  std::vector<Work*> path_;
};

}  // namespace huvm::emulator
