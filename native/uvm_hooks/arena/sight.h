#pragma once

#include <cstdint>
#include <vector>

#include "arena/allocations.h"
#include "arena/launch.h"
#include "arena/relay.h"
#include "paging/pager.h"

namespace huvm {

/// Which blocks a launch names, and whether that is all that it uses.
class Sight {
 public:
  Sight(const Card& card, const Allocations& allocations, Pager& pager)
      : card_(card), allocations_(allocations), pager_(pager) {}

  /// Puts the blocks in the ticket. Gives the ids of all that the launch names, ascending, until the lock is released.
  const std::vector<std::uint64_t>& pin(const Launch& launch, Ticket& ticket);

  /// A kernel that finds pointers where the hook cannot would compute on other blocks' bytes. So its first launch
  /// under pressure is a trial: all that it does not name is unmapped, and a hidden access fails for certain.
  void tryIfNew(const Launch& launch, Ticket& ticket, Lock& lock);
  /// In place of trials, for a job that pages only while a borrower or a neighbour gives its card back.
  void concealAbsent();

 private:
  /// Adds the blocks that kernels have named most recently, the latest first.
  void addRecent(Relay::Blocks& blocks) const;

  const Card& card_;
  const Allocations& allocations_;
  Pager& pager_;
  Relay relay_;
  std::uint64_t launches_ = 0;
  std::vector<std::uint64_t> names_;
  /// By kernel.
  std::vector<bool> tried_;
  std::uint64_t evictionsSeen_ = 0;
};

/// The work may be waiting for a later launch, so only `--mode check` waits as long as it takes.
void awaitForTrial(const Fences& work, Lock& lock);

}  // namespace huvm
