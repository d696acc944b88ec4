#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "paging/pager.h"

namespace huvm {

/// The budget and the host limit. Memory is refused when it is asked for or never: what has been granted has room on
/// the card or the host, whatever becomes of the leases, and so neither limit falls further than that allows.
class Limits {
 public:
  Limits(Card& card, Tiers& tiers, Pager& pager, const Journal& journal)
      : card_(card),
        tiers_(tiers),
        pager_(pager),
        journal_(journal),
        ownHostLimit_(card.hostLimitBytes),
        greatestBudget_(card.budgetBytes) {}

  /// Throws CUDA_ERROR_OUT_OF_MEMORY unless there is room for `roomBytes` more, for an allocation of `bytes`.
  void admit(std::size_t bytes, std::size_t roomBytes);
  /// For memory that the job maps itself, which never moves: it comes out of the budget while that lasts, and then out
  /// of the host limit. True if it is to be on the card. Throws like `admit`.
  bool admitFixed(std::size_t bytes);
  void releaseFixed(std::size_t bytes, bool onCard);
  /// `Card::budgetBytes` leaves these out.
  [[nodiscard]] std::size_t fixedCardBytes() const { return fixedCardBytes_; }
  /// Gives the card back about so much, for the driver's own needs. False if it has nothing more to give.
  bool yield(std::size_t bytes, Lock& lock);

  /// What the job's blocks take. The frames of small allocations are counted for it.
  std::size_t blockBytes = 0;
  /// While the job is suspended, the host must go on having room for all of it.
  bool suspended = false;

  /// `Limits` of src/protocol/messages.ts. The job's own settings are never exceeded.
  void want(std::size_t budgetBytes, std::size_t fairBytes, std::size_t hostLimitBytes);
  /// For a job that has lost its daemon.
  void lift();
  /// Takes a step towards that, and gives back memory that is over the limits. True if there is more to do.
  bool advance();

  [[nodiscard]] std::size_t ownHostLimit() const { return ownHostLimit_; }
  /// What the job takes its card to have. Frameworks do not expect that to shrink.
  [[nodiscard]] std::size_t greatestBudget() const { return greatestBudget_; }
  /// What the host must be able to hold for the job to have only so many frames on the card.
  [[nodiscard]] std::size_t hostBytesFor(std::size_t frames, std::size_t moreBytes = 0) const;

 private:
  [[nodiscard]] std::size_t framesToCountOn() const;
  [[nodiscard]] std::size_t hostLimit() const { return excess(card_.hostLimitBytes, tiers_.fixedBytes); }
  void reserveHost(std::size_t bytes, std::size_t neededBytes, std::size_t fixedBytes);
  void approach();
  void lowerBudget(std::size_t wanted);
  bool retireFrames(std::size_t count);
  bool releaseFrames();

  Card& card_;
  Tiers& tiers_;
  Pager& pager_;
  const Journal& journal_;
  std::size_t ownHostLimit_;
  std::size_t greatestBudget_;
  std::size_t fixedCardBytes_ = 0;
  std::size_t wantedBudget_ = SIZE_MAX;
  std::size_t wantedHostLimit_ = SIZE_MAX;
  /// The most that the job has taken.
  std::size_t peakBytes_ = 0;
  std::uint64_t hostTraffic_ = 0;
  std::uint64_t quietSince_ = 0;
  bool told_ = false;
  bool hasDaemon_ = false;
};

}  // namespace huvm
