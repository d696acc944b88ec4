#pragma once

#include <utility>

#include "job/allocations.h"
#include "job/holds.h"
#include "paging/small_heap.h"
#include "paging/suspension.h"
#include "plan/guide.h"
#include "remake/remaker.h"
#include "transfer/overhead.h"

namespace huvm {

/// The parts of one context's pager, wired together. Only this folder sees them: the job's calls go through `Arena`,
/// and the daemon's orders through `Steward`.
struct Machinery {
  explicit Machinery(Card facts) : card(std::move(facts)) {}
  /// Copies in a donor's context outlive the job's, and must be done before the frames go.
  ~Machinery() {
    for (Donor& donor : tiers.donors()) donor.close();
  }

  const Card card;
  Ledger ledger{card};
  Journal journal;
  Timer timer;
  Stopwatch stopwatch{card.context, journal, timer};
  Meter meter{journal.counters, timer};
  Overhead overhead{journal.counters, timer};
  Checksums checksums{card.context};
  Seals seals{checksums};
  Tiers tiers{card, ledger, journal, stopwatch, seals};
  Frames frames{card, ledger};
  Ranges ranges{card, frames};
  Pieces pieces{frames, tiers};
  Pager pager{card, ledger, tiers, frames, ranges, pieces};
  SmallHeap smallHeap{card, ledger, frames, pager};
  Guide guide{journal, tiers, frames, ranges, pager};
  Leases leases{card, tiers, frames, ranges, pieces};
  Limits limits{card, ledger, tiers, frames, ranges, pager};
  Suspension suspension{card, ledger, tiers, frames, ranges, pieces, pager, leases, limits};
  Usher usher{journal, leases, pager};
  Workbench workbench{card, ledger, pager, smallHeap, usher, stopwatch, meter};
  Judge judge{card.context, checksums, seals};
  Remaker remaker{card, ledger, limits, smallHeap, {journal, pager, guide, workbench, judge}};
  Holds holds;
  Allocations allocations;
};

/// Ends the job unless all of the parts agree with each other. It holds whenever the paging mutex is free.
void checkInvariants(const Machinery& parts);

}  // namespace huvm
