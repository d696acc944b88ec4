#include "paging/arena.h"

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

std::size_t offsetOf(const Arena::Allocation& allocation) {
  return allocation.block ? allocation.block->range->offset : 0;
}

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
      smallHeap_(card, pager) {}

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
  allocations_.emplace(allocation.extent.address, allocation);
  liveBytes += bytes;
  peakBytes = std::max(peakBytes, liveBytes);
  poolPeakBytes = std::max(poolPeakBytes, liveBytes);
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

void Arena::free(const Allocation& allocation, Stream* stream) {
  Fences lastUse;
  if (stream != nullptr) lastUse.add(stream->advance());
  if (Block* block = allocation.block.get()) {
    block->range->used.add(lastUse);
    block->freed = true;
    if (block->pins == 0) pager.close(*block);
    limits.blockBytes -= roundUp(allocation.extent.bytes, kGrainBytes);
  } else {
    smallHeap_.give(allocation.extent, std::move(lastUse));
  }
  liveBytes -= allocation.extent.bytes;
  ++calls;
  journal.add(Record::free, allocation.id, numberOf(stream));
  allocations_.erase(CUdeviceptr{allocation.extent.address});
}

const Arena::Allocation* Arena::find(CUdeviceptr address) const {
  const auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  const Allocation& allocation = std::prev(after)->second;
  return address - allocation.extent.address < allocation.extent.bytes ? &allocation : nullptr;
}

/// A kernel may be given a block's end, or its start less some padding. Nothing else lies within a page of a block.
const Arena::Allocation* Arena::findNamed(CUdeviceptr address) const {
  if (const Allocation* allocation = find(address)) return allocation;
  for (const CUdeviceptr near : {address + kPageBytes / 2, address - kPageBytes / 2}) {
    const Allocation* allocation = find(near);
    if (allocation != nullptr && allocation->block) return allocation;
  }
  return nullptr;
}

void Arena::begin(const Launch& launch, Ticket& ticket, Lock& lock) {
  Stream& stream = *launch.stream;
  const bool own = stream.context() == card.context;
  requireMemory();
  const CUevent stall = startStall(&stream);
  if (own) adoptPlanIfDue(lock);
  pin(launch, ticket);
  if (!own && names_.empty()) return;
  if (stream.device() != card.device) shareWith(stream.device());

  guide.launching(launch.kernel, names_.empty() ? 0 : names_.front());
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
    journal.writer.list(names_);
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
  keepPaging(&stream, stall, waited);
  if (own) ticket.start = stopwatch.start(stream);
}

void Arena::pin(const Launch& launch, Ticket& ticket) {
  // What was used last is evicted last, so a job that has not paged yet has no need of this.
  const bool relays = launch.followsPointers && !launch.namesAll && (pager.pressured() || config().check);
  Relay::Named own;
  std::size_t bytes = 0;
  names_.clear();
  const auto isNew = [&](const Allocation* allocation) {
    return allocation != nullptr && std::ranges::find(names_, allocation->id) == names_.end();
  };
  const auto name = [&](const Allocation& allocation) {
    names_.push_back(allocation.id);
    bytes += allocation.extent.bytes;
    if (!allocation.block) return;
    ticket.blocks.push_back(allocation.block);
    ++allocation.block->pins;
  };
  if (launch.namesAll) {
    for (const auto& [address, allocation] : allocations_) name(allocation);
  } else {
    for (const CUdeviceptr address : launch.addresses) {
      const Allocation* allocation = findNamed(address);
      if (!isNew(allocation)) continue;
      name(*allocation);
      if (relays && allocation->mayBeTable) own.smallIds.push_back(allocation->id);
      if (relays && allocation->block) own.blocks.push_back(allocation->extent.address);
    }
  }
  for (const CUdeviceptr address : relays ? relay_.pass(std::move(own)) : std::vector<CUdeviceptr>()) {
    const Allocation* allocation = find(address);
    if (isNew(allocation) && bytes + allocation->extent.bytes <= card.budgetBytes / 4 * 3) name(*allocation);
  }
  std::ranges::sort(names_);
}

void Arena::finish(const Launch& launch, Ticket& ticket) {
  for (const auto& block : ticket.blocks) {
    block->range->used.add(launch.stream->tail());
    if (--block->pins > 0) continue;
    if (config().check) pager.conceal(*block);
    if (block->freed) pager.close(*block);
  }
  ticket.blocks.clear();
  stopwatch.stopLaunch(ticket.start, *launch.stream, ticket.serial);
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
  if (!guide.isDue()) return;
  std::unordered_map<std::uint64_t, Block*> blocks;
  for (const auto& [address, allocation] : allocations_) blocks.emplace(allocation.id, allocation.block.get());
  guide.adopt([&](std::uint64_t id) { return blocks[id]; }, lock);
}

bool Arena::tidy() {
  if (suspension.isHeld() && tiers.isDead()) suspension.abandon();
  stopwatch.harvest();
  journal.counters.stallNs += stalls_.harvest();
  leases.tidy();
  tiers.tidy();
  bool more = suspension.advance();
  limits.suspended = suspension.isHeld();
  if (!limits.suspended) {
    more = limits.advance() || more;
    if (pager.frames.starved()) {
      pager.frames.retry();
      pager.frames.grow();
    }
  }
  journal.mapped(takeMappingCalls());
  return more;
}

std::string Arena::snapshot() const {
  std::vector<const Allocation*> live;
  for (const auto& [address, allocation] : allocations_) live.push_back(&allocation);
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
