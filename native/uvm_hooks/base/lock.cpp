#include "base/lock.h"

#include <utility>

namespace huvm {
namespace {

/// A bit for each rank that this thread holds.
thread_local unsigned held = 0;
thread_local int exceptions = 0;
thread_local bool hasLocked = false;

constexpr unsigned bitOf(Rank rank) { return 1U << static_cast<unsigned>(rank); }

}  // namespace

void Mutex::noteLocking() const {
  ensure(rank_ == Rank::alone ? held == 0 : held < bitOf(rank_), "locks are taken in the order of their ranks");
  held |= bitOf(rank_);
  hasLocked = hasLocked || rank_ == Rank::paging;
}

void Mutex::noteUnlocking() const { held &= ~bitOf(rank_); }

void assertLocked() { ensure(!kAudited || (held & bitOf(Rank::paging)) != 0, "state changes under the paging mutex"); }

void assertUnlocked() {
  ensure(!kAudited || (held & bitOf(Rank::paging)) == 0 || exceptions > 0, "nobody waits with the paging mutex");
}

bool takeHasLocked() { return kAudited && std::exchange(hasLocked, false); }

WaitsWhileLocked::WaitsWhileLocked() { ++exceptions; }

WaitsWhileLocked::~WaitsWhileLocked() { --exceptions; }

}  // namespace huvm
