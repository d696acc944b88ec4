#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "paging/pager.h"

namespace huvm {

/// The budget and the host limit. Memory is refused when it is asked for or never: what has been granted has room on
/// the card or the host, whatever becomes of the leases, and so neither limit falls further than that allows.
class Limits {
 public:
  Limits(const Card& card, Ledger& ledger, Tiers& tiers, Frames& frames, Ranges& ranges, Pager& pager)
      : card_(card),
        ledger_(ledger),
        tiers_(tiers),
        frames_(frames),
        ranges_(ranges),
        pager_(pager),
        greatestBudget_(card.initialBudget) {}

  /// Throws CUDA_ERROR_OUT_OF_MEMORY unless there is room for a block of `bytes`.
  [[nodiscard]] Charge admitBlock(std::size_t bytes);
  /// The same for one more frame of small allocations, which an allocation of `bytes` needs.
  void admitSmallFrame(std::size_t bytes);
  struct Fixed {
    bool onCard;
    Charge charge;
  };
  /// The same for memory that the job maps itself, which never moves. It comes out of the part of the budget that
  /// holds no data, and then out of the host limit. What `needsCard` pushes blocks out instead.
  [[nodiscard]] Fixed admitFixed(std::size_t bytes, bool needsCard);
  /// Gives the card back the frames that this has put over the budget.
  void makeWayForFixed(Lock& lock);
  /// The job has given memory back, as far as it knows. Unless it soon takes more, the card and the host get theirs.
  void noteTrim();
  /// Gives the card back about so much, for the driver's own needs. False if it has nothing more to give.
  bool yield(std::size_t bytes, Lock& lock);

  /// While the job is suspended, the host must go on having room for all of it.
  void setSuspended(bool suspended) { suspended_ = suspended; }

  /// `Limits` of src/protocol/messages.ts. The job's own settings are never exceeded.
  void want(std::size_t budgetBytes, std::size_t fairBytes, std::size_t hostLimitBytes);
  /// For a job that has lost its daemon.
  void lift();
  /// Takes a step towards that, and gives back memory that is over the limits. True if there is more to do.
  /// `hostTraffic` is the bytes that have been copied to or from the host so far.
  bool advance(Time now, std::uint64_t hostTraffic);

  /// What the job takes its card to have. Frameworks do not expect that to shrink.
  [[nodiscard]] std::size_t greatestBudget() const { return greatestBudget_; }
  /// Whether the job could have so much beside its peak so far, without being refused.
  [[nodiscard]] bool hasSlack(std::size_t bytes) const {
    const std::size_t belowPeak = ledger_.peak(Account::blocks) - ledger_[Account::blocks];
    return hostBytesFor(framesToCountOn(), belowPeak + bytes) <= ledger_.pagedHostLimit();
  }
  /// What the host must be able to hold for the job to have only so many frames on the card.
  [[nodiscard]] std::size_t hostBytesFor(std::size_t frames, std::size_t moreBytes = 0) const;

 private:
  [[nodiscard]] std::size_t framesToCountOn() const;
  void reserveHost(std::size_t bytes, std::size_t neededBytes, std::size_t fixedBytes);
  void approach();
  void lowerBudget(std::size_t wanted);
  bool retireFrames(std::size_t count);
  bool releaseFrames();
  void awaitRelease(Lock& lock);
  bool trim(Time now);

  const Card& card_;
  Ledger& ledger_;
  Tiers& tiers_;
  Frames& frames_;
  Ranges& ranges_;
  Pager& pager_;
  std::size_t greatestBudget_;
  std::size_t wantedBudget_ = SIZE_MAX;
  std::size_t wantedHostLimit_ = SIZE_MAX;
  std::uint64_t hostTraffic_ = 0;
  Time quietSince_;
  struct Trim {
    /// What the job's blocks came to when it was asked for.
    std::size_t blockBytes;
    std::optional<Time> due;
  };
  std::optional<Trim> trim_;
  bool suspended_ = false;
  bool told_ = false;
  bool hasDaemon_ = false;
};

}  // namespace huvm
