#include "tenant/summary.h"

#include <atomic>
#include <utility>

#include "base/config.h"
#include "base/log.h"

namespace huvm {

void Summary::takeVerdict(std::string verdict, bool isUrgent) {
  static std::atomic<bool> hasWarned = false;
  verdict_ = std::move(verdict);
  if (isUrgent && !config().quiet && !hasWarned.exchange(true)) say("%s", verdict_.c_str());
}

void Summary::print(const Status& status, bool hasDaemon) const {
  const Counters& moved = status.counters;
  const std::string remade = moved.remadeBytes == 0 ? ""
                                                    : "; remade " + formatSize(moved.remadeBytes) + " in about " +
                                                          std::to_string(moved.remakeNs / 1'000'000) + " ms";
  const std::string verdict = hasDaemon ? verdict_ : "it has no daemon, and so no plans, peers or verdict";
  say("peak %s on a budget of %s; evicted %s to peers and %s to the host%s; %llu faults%s%s",
      formatSize(status.peakBytes).c_str(), formatSize(status.budgetBytes).c_str(), formatSize(moved.toPeer).c_str(),
      formatSize(moved.toHost).c_str(), remade.c_str(), static_cast<unsigned long long>(moved.faults),
      verdict.empty() ? "" : "; ", verdict.c_str());
}

}  // namespace huvm
