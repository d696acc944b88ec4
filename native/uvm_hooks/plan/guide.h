#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "paging/pager.h"
#include "plan/follower.h"

namespace huvm {

/// Carries a plan out: gives the step's blocks their ranges, and has the pager start each move at its launch.
class Guide {
 public:
  Guide(Journal& journal, const Tiers& tiers, Frames& frames, Ranges& ranges, Pager& pager)
      : journal_(journal), tiers_(tiers), frames_(frames), ranges_(ranges), pager_(pager) {}

  /// The plan takes over at the next start of a step.
  void offer(std::unique_ptr<Follower> follower) { next_ = std::move(follower); }
  [[nodiscard]] bool isDue() const { return next_ && next_->hasLapped() && !adopting_; }
  /// Maps all of the new plan at once. `findBlock` gives the live block with an id, or null.
  void adopt(const std::function<Block*(std::uint64_t)>& findBlock, Lock& lock);

  /// The range for an allocation that is being made, or null if the plan has none for it.
  Range* allocating(std::size_t bytes);
  /// `oldest` is the lowest id that the launch names, or 0. Its blocks must be booked.
  void launching(std::uint32_t kernel, std::uint64_t oldest);

  [[nodiscard]] std::uint64_t planId() const { return current_ ? current_->plan().id : 0; }
  [[nodiscard]] bool following() const { return current_ && !current_->lost(); }

 private:
  const Plan::Op* see(bool isLaunch, std::uint64_t what, std::uint64_t oldest);
  void assignRanges(const Plan& plan, const std::function<Block*(std::uint64_t)>& findBlock);
  void mapRanges();
  void drop();

  Journal& journal_;
  const Tiers& tiers_;
  Frames& frames_;
  Ranges& ranges_;
  Pager& pager_;
  std::unique_ptr<Follower> current_;
  std::unique_ptr<Follower> next_;
  /// One for each slot. Null where the plan's persistent block is gone.
  std::vector<Range*> slots_;
  bool adopting_ = false;
};

}  // namespace huvm
