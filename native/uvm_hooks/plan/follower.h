#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "plan/plan.h"

namespace huvm {

/// Keeps track of where in its plan a job is. No two steps need be the same, so it keeps a few guesses. Each has a
/// cost, for the ops that the job must have left out, added or changed if the guess is right, and the cheapest wins.
/// So it rides out other sizes and other kernels, and finds its way back after an evaluation pass or a checkpoint.
class Follower {
 public:
  explicit Follower(Plan plan);

  /// The index of the op that the job is at. Nothing, if the plan has no such op or the follower is lost.
  std::optional<std::size_t> see(Plan::Sighting sighting);

  [[nodiscard]] const Plan& plan() const { return plan_; }
  /// Whether it has followed the job over the end of a step.
  [[nodiscard]] bool hasLapped() const { return lapped_; }
  /// The job is doing something that the plan does not hold.
  [[nodiscard]] bool lost() const { return trouble_ > kMostTrouble; }

 private:
  using Cost = int;
  static constexpr Cost kMostTrouble = 600;

  struct Guess {
    /// The op that it expects.
    std::size_t next;
    Cost cost;
    /// Whether the latest sighting was the op before that.
    bool isMatched;
  };
  /// An op, in little enough memory to stay in the CPU's cache. A launch has its kernel and anchor in place of sizes.
  struct Step {
    std::uint64_t least;
    std::uint64_t most;
    bool isLaunch;
    bool isOptional;
  };

  /// Nothing, if one is an allocation and the other a launch.
  static std::optional<Cost> costOf(const Step& step, Plan::Sighting sighting);
  void extend(Guess guess, Plan::Sighting sighting);
  void leap(Plan::Sighting sighting);
  void offer(Guess guess);
  [[nodiscard]] std::size_t after(std::size_t op) const { return op + 1 < steps_.size() ? op + 1 : 0; }

  Plan plan_;
  std::vector<Step> steps_;
  /// Each launch's key and its op, sorted.
  std::vector<std::pair<std::uint64_t, std::size_t>> launches_;
  /// The cheapest comes first, and costs 0.
  std::vector<Guess> guesses_{{0, 0, false}};
  std::vector<Guess> offers_;
  /// How many sightings in a row were just what the best guess expected.
  int streak_ = 0;
  /// The costs of late. The older each is, the less it counts.
  Cost trouble_ = kMostTrouble + kMostTrouble / 8;
  bool lapped_ = false;
};

}  // namespace huvm
