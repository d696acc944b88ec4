#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "paging/relay.h"
#include "paging/small_heap.h"
#include "paging/suspension.h"
#include "plan/guide.h"
#include "transfer/stall_meter.h"

namespace huvm {

/// A launch on its way to the driver.
struct Launch {
  Stream* stream = nullptr;
  std::uint32_t kernel = 0;
  const std::string* name = nullptr;
  /// The values in its arguments that lie in the hook's address space.
  std::vector<CUdeviceptr> addresses;
  /// Set when its addresses cannot be read.
  bool namesAll = false;
  bool followsPointers = false;
};

/// All memory of one context: it grants or refuses each allocation, and gets each launch its blocks.
/// Every call needs the paging mutex.
class Arena {
 public:
  struct Allocation {
    std::uint64_t id;
    Extent extent;
    /// Null for a small allocation. Launches on their way to the driver share it, since it may be freed under them.
    std::shared_ptr<Block> block;
    bool mayBeTable;
  };

  /// What a launch holds between `begin` and `finish`.
  struct Ticket {
    std::vector<std::shared_ptr<Block>> blocks;
    std::uint64_t serial = 0;
    CUevent start = nullptr;
    /// It takes over frames that the launch before it used, so the two must not overlap.
    bool followsTenant = false;
  };

  explicit Arena(Card facts);
  ~Arena();

  /// In the order of `stream`, or for use anywhere if that is null. Throws CUDA_ERROR_OUT_OF_MEMORY past the limits.
  CUdeviceptr allocate(std::size_t bytes, Stream* stream, Lock& lock);
  /// Without a stream, the GPU must be done with it.
  void free(const Allocation& allocation, Stream* stream);
  [[nodiscard]] const Allocation* find(CUdeviceptr address) const;

  /// Whether this throws or not, `finish` must follow, once the launch is enqueued or has failed.
  void begin(const Launch& launch, Ticket& ticket, Lock& lock);
  void finish(const Launch& launch, Ticket& ticket);

  /// Housekeeping, for the link to call at each tick. True if more is due at once.
  bool tidy();
  /// A reset and the live allocations, as records.
  [[nodiscard]] std::string snapshot() const;

  Card card;
  Journal journal;
  Stopwatch stopwatch;
  Tiers tiers;
  Pager pager;
  Guide guide;
  Leases leases;
  Limits limits;
  Suspension suspension;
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
  void adoptPlanIfDue(Lock& lock);
  [[nodiscard]] const Allocation* findNamed(CUdeviceptr address) const;
  void pin(const Launch& launch, Ticket& ticket);
  void shareWith(CUdevice device);
  void keepPaging(Stream* stream, CUevent stall, bool waited);
  std::size_t numberOf(const Stream* stream);

  SmallHeap smallHeap_;
  StallMeter stalls_;
  Relay relay_;
  std::map<CUdeviceptr, Allocation> allocations_;
  std::uint64_t lastId_ = 0;
  std::vector<const Stream*> streams_;
  std::vector<CUdevice> peers_;
  /// Scratch for `begin`: the ids that the launch names, ascending.
  std::vector<std::uint64_t> names_;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
};

}  // namespace huvm
