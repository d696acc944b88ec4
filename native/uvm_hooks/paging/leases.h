#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "paging/pager.h"

namespace huvm {

/// Keeps the data on donors within the leases, ready to leave, and safe from a donor's loss.
class Leases {
 public:
  struct Lease {
    std::size_t bytes = 0;
    bool busy = false;
  };

  Leases(const Card& card, Tiers& tiers, Pager& pager) : card_(card), tiers_(tiers), pager_(pager) {}

  /// One for each donor; those left out get none. What no longer fits starts for the host.
  void set(const std::vector<Lease>& leases);
  /// Takes all data and streams off a donor, until the next lease. False while that must wait for copies.
  bool leave(CUdevice device);
  /// For a pinned block: waits until there is no doubt about its data.
  void confirm(Block& block, Lock& lock);
  /// Looks for lost donors, and writes back what has lain idle.
  void tidy();

 private:
  void evacuate(const std::vector<Extent>& chunks);
  void recover();
  bool writeBackIdle();

  const Card& card_;
  Tiers& tiers_;
  Pager& pager_;
  std::uint64_t nextSweep_ = 0;
};

}  // namespace huvm
