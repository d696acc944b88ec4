#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "plan/plan.h"

namespace huvm {

/// Keeps track of where in its plan a job is. It counts along, and corrects itself whenever the last few things that
/// the job did occur elsewhere in the plan. So it rides out other sizes, other kernels and extra work, and finds its
/// way back after an evaluation pass or a checkpoint.
class Follower {
 public:
  explicit Follower(Plan plan);

  /// The plan's ops from `first` to `last`, around the end if need be. The job is at `last`, and skipped the others.
  struct Progress {
    std::size_t first;
    std::size_t last;
  };
  /// Nothing, if the plan has no such op or the follower is lost.
  std::optional<Progress> see(Plan::Sighting sighting);

  [[nodiscard]] const Plan& plan() const { return plan_; }
  /// Whether it has followed the job over the end of a step.
  [[nodiscard]] bool hasLapped() const { return lapped_; }
  [[nodiscard]] bool lost() const { return misses_ > kMaxMisses; }

 private:
  /// This many ops in a row that the plan does not confirm, and the job is doing something else.
  static constexpr int kMaxMisses = 200;

  /// `shape` stands for the last few sizes and kernels, which recur in every layer of a model, and `exact` for those
  /// and the last few anchors. `loose` stands for the anchors alone, which hold for any sizes. It is 0 unless one is
  /// new.
  struct Keys {
    std::uint64_t shape;
    std::uint64_t exact;
    std::uint64_t loose;
  };
  class Trail {
   public:
    Keys add(Plan::Sighting sighting);

   private:
    std::array<std::uint64_t, 8> ops_{};
    std::array<std::uint64_t, 4> anchors_{};
  };
  /// Keys and their positions, sorted.
  using Index = std::vector<std::pair<std::uint64_t, std::size_t>>;

  [[nodiscard]] std::optional<std::size_t> expected(Plan::Sighting sighting) const;
  [[nodiscard]] std::optional<std::size_t> nearest(const Index& index, std::uint64_t key) const;

  Plan plan_;
  std::vector<Keys> keys_;
  Index exact_;
  Index loose_;
  Trail trail_;
  std::size_t next_ = 0;
  int misses_ = kMaxMisses + 1;
  bool lapped_ = false;
};

}  // namespace huvm
