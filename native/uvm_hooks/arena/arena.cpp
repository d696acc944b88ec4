#include "arena/arena.h"

#include <algorithm>
#include <unordered_map>

#include "base/config.h"
#include "base/driver.h"
#include "base/log.h"
#include "base/sizes.h"

namespace huvm {
namespace {

/// Without a plan, an eviction can start at most this many calls after its block's last use.
constexpr std::uint64_t kCallsBetweenMarks = 16;

std::size_t offsetOf(const Allocation& allocation) { return allocation.block ? allocation.block->range->offset : 0; }

}  // namespace

Arena::Arena(Card facts)
    : card(std::move(facts)),
      stopwatch(card.context, journal),
      tiers(card, journal, stopwatch),
      pager(card, tiers),
      guide(pager, tiers, journal),
      leases(card, tiers, pager),
      limits(card, tiers, pager, journal),
      suspension(card, tiers, pager, leases, limits),
      smallHeap_(card, pager),
      sight_(card, allocations_, pager) {}

/// Copies in a donor's context outlive the job's, and must be done before the frames go.
Arena::~Arena() {
  for (Donor& donor : tiers.donors()) donor.close();
}

/// Only at the end of a process or a context can a call get here while the job is suspended.
void Arena::requireMemory() const {
  if (suspension.isFrozen()) throw DriverError{CUDA_ERROR_DEINITIALIZED};
}

CUevent Arena::startStall(const Stream* stream) {
  return pager.pressured() && stream != nullptr && stream->context() == card.context ? stalls_.start(*stream) : nullptr;
}

CUdeviceptr Arena::allocate(std::size_t bytes, Stream* stream, Lock& lock) {
  requireMemory();
  const CUevent stall = startStall(stream);
  releaseHolds(lock);
  adoptPlanIfDue(lock);
  // PyTorch's own allocator, which is not stream-ordered, packs small tensors into blocks of one page.
  Allocation allocation{0, {0, bytes}, nullptr, bytes < kPageBytes || (bytes == kPageBytes && stream == nullptr)};
  if (bytes < config().blockThreshold) {
    allocation.extent.address = allocateSmall(bytes);
    guide.allocating(bytes);
  } else {
    smallHeap_.trim();
    limits.admit(bytes, bytes > SIZE_MAX / 2 ? SIZE_MAX / 2 : roundUp(bytes, kGrainBytes));
    allocation.block = allocateBlock(roundUp(bytes, kGrainBytes), guide.allocating(bytes));
    allocation.extent.address = allocation.block->range->addresses.base() + offsetOf(allocation);
  }
  allocation.id = ++lastId_;
  allocations_.add(allocation);
  addLive(bytes);
  journal.add(Record::alloc, allocation.id, numberOf(stream), bytes, offsetOf(allocation));

  // A launch may reach the memory without naming it, so the wait for its former tenants cannot be left until then.
  const Fences& formerTenants = allocation.block ? allocation.block->pending : smallHeap_.hazards();
  keepPaging(stream, stall, stream != nullptr && stream->wait(formerTenants));
  if (stream == nullptr) formerTenants.await(lock);
  return allocation.extent.address;
}

CUdeviceptr Arena::allocateSmall(std::size_t bytes) {
  if (const auto address = smallHeap_.take(bytes)) return *address;
  if (pager.frames.reserved() >= pager.frames.limit() && !config().inPlace) {
    say("cannot grant %s: allocations under 2 MiB stay on the card, and they fill its budget of %s (raise "
        "--gpu-memory)",
        formatSize(bytes).c_str(), formatSize(pager.frames.limit() * card.frameBytes).c_str());
    throw DriverError{CUDA_ERROR_OUT_OF_MEMORY};
  }
  limits.admit(bytes, card.frameBytes);
  smallHeap_.grow();
  return allocateSmall(bytes);
}

std::shared_ptr<Block> Arena::allocateBlock(std::size_t bytes, Range* planned) {
  auto block = std::make_shared<Block>();
  try {
    pager.open(*block, bytes, planned);
  } catch (...) {
    pager.close(*block);
    throw;
  }
  limits.blockBytes += bytes;
  return block;
}

void Arena::addLive(std::size_t bytes) {
  liveBytes += bytes;
  peakBytes = std::max(peakBytes, liveBytes);
  poolPeakBytes = std::max(poolPeakBytes, liveBytes);
}

bool Arena::allocateFixed(std::size_t bytes) {
  const bool onCard = limits.admitFixed(bytes);
  addLive(bytes);
  return onCard;
}

void Arena::freeFixed(std::size_t bytes, bool onCard) {
  limits.releaseFixed(bytes, onCard);
  liveBytes -= bytes;
}

void Arena::free(const Allocation& allocation, Stream* stream) {
  const Fences lastUse = stream != nullptr ? Fences(stream->advance()) : Fences();
  if (Block* block = allocation.block.get()) {
    block->range->used.add(lastUse);
    block->freed = true;
    ++block->pins;
    limits.blockBytes -= roundUp(allocation.extent.bytes, kGrainBytes);
  }
  const auto letGo = [this, allocation, lastUse] {
    if (!allocation.block) return smallHeap_.give(allocation.extent, lastUse);
    if (--allocation.block->pins == 0) pager.close(*allocation.block);
  };
  holds.holdsUp(stream) ? holds.defer(stream, allocation.extent.bytes, letGo) : letGo();
  liveBytes -= allocation.extent.bytes;
  ++calls;
  journal.add(Record::free, allocation.id, numberOf(stream));
  allocations_.remove(allocation.extent.address);
}

void Arena::begin(const Launch& launch, Ticket& ticket, Lock& lock) {
  Stream& stream = *launch.stream;
  const bool own = stream.context() == card.context;
  requireMemory();
  const CUevent stall = startStall(&stream);
  releaseHolds(lock);
  if (own) adoptPlanIfDue(lock);
  const std::vector<std::uint64_t>& names = sight_.pin(launch, ticket);
  if (!own && names.empty()) return;
  if (stream.device() != card.device) shareWith(stream.device());

  guide.launching(launch.kernel, names.empty() ? 0 : names.front());
  std::uint64_t faults = 0;
  for (const auto& block : ticket.blocks) {
    const bool fault = pager.bringIn(*block);
    faults += fault ? 1 : 0;
    journal.counters.prefetches += std::exchange(block->prefetched, false) && !fault ? 1 : 0;
  }
  bool waited = false;
  for (const auto& block : ticket.blocks) {
    waited = stream.wait(block->pending) || waited;
    for (const Fence fence : block->pending) {
      if (fence.stream == &stream && fence.serial >= stream.lastLaunch) ticket.followsTenant = true;
    }
  }
  ticket.serial = journal.counters.launches++;
  journal.counters.faults += faults;
  if (journal.on) {
    if (!config().recorder.empty()) journal.introduce(launch.kernel, *launch.name);
    const std::chrono::nanoseconds at = std::chrono::steady_clock::now() - started_;
    journal.add(Record::launch, ticket.serial, numberOf(&stream), launch.kernel, at.count(), faults, stream.stalled);
    journal.writer.list(names);
  }
  stream.stalled = false;
  if (!std::ranges::all_of(ticket.blocks, &Block::settled)) {
    for (const auto& block : ticket.blocks) {
      leases.confirm(*block, lock);
      pager.settle(*block, lock);
    }
    // What came from a lost donor has been fetched again.
    for (const auto& block : ticket.blocks) stream.wait(block->pending);
  }
  if (peakBytes <= budgetBytes() && guide.planId() == 0 && !config().check) {
    sight_.concealAbsent();
  } else if (holds.empty()) {
    sight_.tryIfNew(launch, ticket, lock);
  }
  keepPaging(&stream, stall, waited || ticket.onTrial);
  if (own) ticket.start = stopwatch.start(stream);
}

void Arena::finish(const Launch& launch, Ticket& ticket) {
  Stream& stream = *launch.stream;
  for (const auto& block : ticket.blocks) block->range->used.add(stream.tail());
  if (launch.mayWait && (stream.context() == card.context || ticket.bytes > 0)) holds.open(stream);
  if (holds.holdsUp(&stream)) {
    holds.defer(&stream, ticket.bytes, [this, blocks = std::move(ticket.blocks)] { unpin(blocks); });
  } else {
    unpin(ticket.blocks);
  }
  ticket.blocks.clear();
  stopwatch.stopLaunch(ticket.start, stream, ticket.serial);
}

void Arena::unpin(const std::vector<std::shared_ptr<Block>>& blocks) {
  for (const auto& block : blocks) {
    if (--block->pins == 0 && block->freed) pager.close(*block);
  }
}

/// What finds no frame while most are held is used in place, which is slow. So that comes only after a wait.
void Arena::releaseHolds(Lock& lock) {
  if (holds.empty()) return;
  holds.release();
  if (guide.isDue() || (liveBytes > card.budgetBytes && holds.bytes() > card.budgetBytes / 2)) holds.await(lock);
}

void Arena::showAll() {
  requireMemory();
  allocations_.forEach([&](const Allocation& allocation) {
    if (allocation.block) pager.show(*allocation.block);
  });
}

void Arena::keepPaging(Stream* stream, CUevent stall, bool waited) {
  ++calls;
  if (pager.pressured() && !guide.following()) {
    pager.keepRoom();
    if (stream != nullptr && calls % kCallsBetweenMarks == 0) stream->mark();
  }
  const std::uint64_t mappingCalls = takeMappingCalls();
  journal.mapped(mappingCalls);
  if (stream != nullptr) stalls_.stop(stall, *stream, waited || mappingCalls > 0);
}

/// Mapped memory ignores cuCtxEnablePeerAccess and cuMemPoolSetAccess, so another device gets access when it first
/// names some. If it cannot have any, the driver says so to the job.
void Arena::shareWith(CUdevice device) {
  if (std::ranges::count(peers_, device) > 0) return;
  peers_.push_back(device);
  int possible = 0;
  driver().deviceCanAccessPeer(&possible, device, card.device);
  if (possible == 0) return;
  pager.frames.allow(device);
  pager.ranges.allow(device);
}

void Arena::adoptPlanIfDue(Lock& lock) {
  if (!guide.isDue() || !holds.empty()) return;
  std::unordered_map<std::uint64_t, Block*> blocks;
  allocations_.forEach([&](const Allocation& allocation) { blocks.emplace(allocation.id, allocation.block.get()); });
  guide.adopt([&](std::uint64_t id) { return blocks[id]; }, lock);
}

bool Arena::tidy() {
  if (suspension.isHeld() && tiers.isDead()) suspension.abandon();
  stopwatch.harvest();
  holds.release();
  journal.counters.stallNs += stalls_.harvest();
  leases.tidy();
  tiers.tidy();
  bool more = suspension.advance();
  limits.suspended = suspension.isHeld();
  if (!limits.suspended) {
    more = limits.advance() || more;
    // Frames on their way back to the driver must not be taken into use again.
    if (pager.frames.starved() && !pager.frames.isReleasing()) {
      pager.frames.retry();
      pager.frames.grow();
    }
  }
  journal.mapped(takeMappingCalls());
  return more;
}

std::string Arena::snapshot() const {
  std::vector<const Allocation*> live;
  allocations_.forEach([&](const Allocation& allocation) { live.push_back(&allocation); });
  std::ranges::sort(live, {}, &Allocation::id);
  Writer writer;
  writer.number(Record::reset);
  for (const Allocation* allocation : live) {
    writer.number(Record::alloc, allocation->id, 0, allocation->extent.bytes, offsetOf(*allocation));
  }
  return std::move(writer.bytes);
}

std::size_t Arena::numberOf(const Stream* stream) {
  if (stream == nullptr) return 0;
  const auto found = std::ranges::find(streams_, stream);
  if (found != streams_.end()) return found - streams_.begin();
  streams_.push_back(stream);
  return streams_.size() - 1;
}

}  // namespace huvm
