#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "arena/holds.h"
#include "arena/sight.h"
#include "paging/small_heap.h"
#include "paging/suspension.h"
#include "plan/guide.h"
#include "transfer/stall_meter.h"

namespace huvm {

/// All memory of one context: it grants or refuses each allocation, and gets each launch its blocks.
/// Every call needs the paging mutex.
class Arena {
 public:
  explicit Arena(Card facts);
  ~Arena();

  /// In the order of `stream`, or for use anywhere if that is null. Throws CUDA_ERROR_OUT_OF_MEMORY past the limits.
  CUdeviceptr allocate(std::size_t bytes, Stream* stream, Lock& lock);
  /// Without a stream, the GPU must be done with it.
  void free(const Allocation& allocation, Stream* stream);
  [[nodiscard]] const Allocation* find(CUdeviceptr address) const { return allocations_.holding(address); }
  /// For memory that the job maps itself: see `Limits::admitFixed`.
  bool allocateFixed(std::size_t bytes);
  void freeFixed(std::size_t bytes, bool onCard);

  /// Whether this throws or not, `finish` must follow, once the launch is enqueued or has failed.
  void begin(const Launch& launch, Ticket& ticket, Lock& lock);
  void finish(const Launch& launch, Ticket& ticket);
  /// For a call that runs nothing now, but has the driver look addresses up.
  void showAll();

  /// Housekeeping, for the link to call at each tick. True if more is due at once.
  bool tidy();
  /// A reset and the live allocations, as records.
  [[nodiscard]] std::string snapshot() const;
  [[nodiscard]] std::size_t budgetBytes() const { return card.budgetBytes + limits.fixedCardBytes(); }
  [[nodiscard]] std::size_t cardBytes() const { return pager.frames.cardBytes() + limits.fixedCardBytes(); }

  Card card;
  Journal journal;
  Stopwatch stopwatch;
  Tiers tiers;
  Pager pager;
  Guide guide;
  Leases leases;
  Limits limits;
  Suspension suspension;
  Holds holds;
  std::size_t liveBytes = 0;
  std::size_t peakBytes = 0;
  /// The peak since the job last reset its pool's statistics.
  std::size_t poolPeakBytes = 0;
  /// How many allocations, frees and launches there have been.
  std::uint64_t calls = 0;

 private:
  void requireMemory() const;
  CUevent startStall(const Stream* stream);
  CUdeviceptr allocateSmall(std::size_t bytes);
  std::shared_ptr<Block> allocateBlock(std::size_t bytes, Range* planned);
  void addLive(std::size_t bytes);
  void releaseHolds(Lock& lock);
  void adoptPlanIfDue(Lock& lock);
  void unpin(const std::vector<std::shared_ptr<Block>>& blocks);
  void shareWith(CUdevice device);
  void keepPaging(Stream* stream, CUevent stall, bool waited);
  std::size_t numberOf(const Stream* stream);

  SmallHeap smallHeap_;
  StallMeter stalls_;
  Allocations allocations_;
  Sight sight_;
  std::uint64_t lastId_ = 0;
  std::vector<const Stream*> streams_;
  std::vector<CUdevice> peers_;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
};

}  // namespace huvm
