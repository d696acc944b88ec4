#include "job/usher.h"

#include <algorithm>

namespace huvm {

Usher::Arrival Usher::bringIn(Stream& stream, const std::vector<Access>& accesses) {
  Arrival all;
  for (const Access& access : accesses) {
    const Pager::Arrival arrival = pager_.bringIn(*access.block);
    if (arrival == Pager::Arrival::fault) ++all.faults;
    if (arrival == Pager::Arrival::prefetched) ++journal_.counters.prefetches;
  }
  for (const Access& access : accesses) {
    all.waited = stream.wait(access.block->pending()) || all.waited;
    for (const Fence fence : access.block->pending()) {
      if (fence.stream == &stream && fence.serial >= stream.lastLaunch) all.followsOccupant = true;
    }
  }
  journal_.counters.faults += all.faults;
  return all;
}

void Usher::settle(Stream& stream, const std::vector<Access>& accesses, Lock& lock) {
  if (std::ranges::all_of(accesses, [](const Access& access) { return access.block->isSettled(); })) return;
  for (const Access& access : accesses) {
    leases_.confirm(*access.block, lock);
    pager_.settle(access, lock);
  }
  // What came from a lost donor has been fetched again.
  for (const Access& access : accesses) stream.wait(access.block->pending());
}

}  // namespace huvm
