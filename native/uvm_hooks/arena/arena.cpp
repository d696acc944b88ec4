#include "arena/arena.h"

#include <algorithm>
#include <unordered_map>

#include "arena/in_place.h"
#include "base/config.h"
#include "base/driver.h"
#include "base/sizes.h"

namespace huvm {
namespace {

/// Without a plan, an eviction can start at most this many calls after its block's last use.
constexpr std::uint64_t kCallsBetweenMarks = 16;

}  // namespace

const Allocation& Arena::allocate(std::size_t bytes, Stream* stream, CUmemoryPool pool, Lock& lock) {
  const Overhead::Chore chore(parts_.overhead, parts_.pager.hasEvicted());
  prepare(lock);
  adoptPlanIfDue(lock);
  Allocation allocation{.extent = {0, bytes}};
  Guide::Berth berth;
  Meter::Start stall;
  if (const auto address = bytes < config().blockThreshold ? allocateSmall(bytes, stream) : std::nullopt) {
    allocation.extent.address = *address;
    parts_.guide.allocating(bytes);
  } else {
    parts_.smallHeap.trim();
    allocation.room = parts_.limits.admitBlock(bytes);
    berth = parts_.guide.allocating(bytes);
    // A block that has its place in the plan does its waiting at its first launch.
    if (berth.range == nullptr) stall = startStall(stream, 1 + bytes / parts_.card.frameBytes);
    allocation.block = parts_.pager.open(roundUp(bytes, kGrainBytes), berth.range, stream);
    allocation.extent.address = allocation.block->range.address();
  }
  allocation.id = ++lastId_;
  allocation.live = parts_.ledger.charge(Account::live, bytes);
  if (pool != nullptr) allocation.pooled = parts_.ledger.ofPool(pool).charge(bytes);
  const Allocation& made = parts_.allocations.add(std::move(allocation));
  chronicle_.allocated(made, stream);
  if (parts_.remaker.isWatching()) parts_.remaker.allocated(*Remaker::vesselOf(made), berth);

  // A launch may reach the memory without naming it, so the wait for its former occupants cannot be left until then.
  const Fences& formerUses = made.block ? made.block->pending() : parts_.smallHeap.hazards();
  const bool waited = stream != nullptr && stream->wait(formerUses);
  keepRoom(stream);
  endStall(stream, stall, waited);
  if (stream == nullptr) formerUses.await(lock);
  return made;
}

std::optional<CUdeviceptr> Arena::allocateSmall(std::size_t bytes, const Stream* stream) {
  if (const auto address = parts_.smallHeap.take(bytes, stream)) return address;
  if (parts_.smallHeap.turnsAway(bytes)) return std::nullopt;
  parts_.limits.admitSmallFrame(bytes);
  parts_.smallHeap.grow(stream);
  return allocateSmall(bytes, stream);
}

Arena::FixedId Arena::allocateFixed(std::size_t bytes, bool needsCard) {
  return fixed_.insert(fixed_.end(),
                       {parts_.limits.admitFixed(bytes, needsCard), parts_.ledger.charge(Account::live, bytes)});
}

void Arena::free(const Allocation& allocation, Stream* stream) {
  assertLocked();
  const Overhead::Chore chore(parts_.overhead, parts_.pager.hasEvicted());
  const Fences lastUse = stream != nullptr ? Fences(stream->advance()) : Fences();
  removeLodgers(allocation, allocation.extent);
  if (Block* block = allocation.block.get()) {
    Ranges::noteUse(block->range, lastUse);
    Pager::book(*block);
    Pager::free(*block);
  }
  const auto release = [&parts = parts_, block = allocation.block, extent = allocation.extent, lastUse](Fences uses) {
    uses.add(lastUse);
    block ? parts.pager.unbook(*block) : parts.smallHeap.give(extent, std::move(uses));
  };
  if (allocation.vessel) {
    allocation.vessel->release = release;
    parts_.remaker.freed(*allocation.vessel);
  }
  // A vessel releases the memory itself, when the last that holds it lets go.
  const auto letGo = [release, vessel = allocation.vessel] {
    if (!vessel) release({});
  };
  parts_.holds.holdsUp(stream) ? parts_.holds.defer(stream, allocation.extent.bytes, letGo) : letGo();
  ++calls_;
  chronicle_.freed(allocation, stream);
  parts_.allocations.remove(allocation.extent.address);
}

void Arena::cut(const Allocation& segment, Extent tensor) {
  ++parts_.journal.counters.tensorsCut;
  empties_.cut(segment);
  removeLodgers(segment, tensor);
  // The nodes of a graph use the places of freed tensors, wherever the present ones lie.
  if (segment.segment.isInGraph) return;
  const bool isShared = segment.block && tensor.bytes < segment.extent.bytes &&
                        segment.extent.bytes <= kSharedSegmentBytes && tensor.address + tensor.bytes <= segment.end();
  if (!isShared || !config().recompute) return;
  Lodger& lodger = segment.lodgers[tensor.address] = {++lastId_, tensor};
  chronicle_.lodged(segment, lodger);
  if (parts_.remaker.isWatching()) parts_.remaker.allocated(*Remaker::vesselOf(segment, lodger), {});
}

void Arena::uncut(const Allocation& segment, Extent tensor) {
  empties_.uncut(segment);
  removeLodgers(segment, tensor);
}

void Arena::removeLodgers(const Allocation& segment, Extent within) {
  Lodgers& lodgers = segment.lodgers;
  for (auto at = lodgers.lower_bound(within.address);
       at != lodgers.end() && at->first < within.address + within.bytes;) {
    if (at->second.vessel) parts_.remaker.freedLodger(*at->second.vessel);
    chronicle_.unlodged(at->second);
    at = lodgers.erase(at);
  }
}

Ticket Arena::issueTicket(const Launch& launch) {
  if (launch.isBlind) parts_.pager.bookAll();
  return {};
}

void Arena::begin(const Launch& launch, Ticket& ticket, Lock& lock) {
  const Overhead::Chore chore(parts_.overhead, parts_.pager.hasEvicted());
  Stream& stream = *launch.stream;
  const bool isLocal = stream.context() == parts_.card.context;
  prepare(lock);
  if (isLocal && !launch.isOwn) adoptPlanIfDue(lock);

  bookings_.book(launch, ticket);
  if (!isLocal && !ticket.operands.empty()) shareWith(stream.device());
  // A launch on another device must not wait for this one's turn: a collective here may be waiting for it.
  if (!isLocal && ticket.operands.empty()) {
    // Its device has access to this arena's memory, so the kernel could reach that unseen like any other.
    if (!launch.isCollective && std::ranges::count(peers_, stream.device()) > 0) putOnTrial(launch, ticket, lock);
    return;
  }
  const std::uint64_t misses = followPlan(launch, ticket, lock);
  const Meter::Start stall = startStall(&stream, countUnsettledPieces(ticket.accesses));
  const Usher::Arrival arrival = parts_.usher.bringIn(stream, ticket.accesses);
  ticket.followsOccupant = arrival.followsOccupant;
  if (!launch.isOwn) ticket.serial = chronicle_.launched(launch, ticket, misses + arrival.faults);
  parts_.usher.settle(stream, ticket.accesses, lock);
  keepRoom(&stream);
  putOnTrial(launch, ticket, lock);

  endStall(&stream, stall, arrival.waited || ticket.onTrial);
  if (ticket.isWatched) parts_.remaker.begin(launch, ticket, lock);
  if (isLocal && !launch.isOwn) ticket.start = parts_.stopwatch.start(stream);
  if (isLocal && !launch.isOwn) meterInPlace(parts_, stream, ticket);
}

void Arena::discardEmpty(const Launch& launch, const Ticket& ticket, Lock& lock) {
  // A scan comes before the job's launch, which may yet name what has just been freed.
  if (launch.isOwn) return;
  std::vector<Empties::Empty> empty = empties_.takeEmpty(launch, ticket.accesses);
  // A job that fits gains nothing by it, and a blind launch may use a segment without naming it.
  if (parts_.ledger[Account::live] <= parts_.ledger.budget() || !hasBeenShort() || parts_.frames.isFrozen()) return;
  // Dropped blocks go first. After an exception all are freed at once, and discarding their inputs first would remake
  // them.
  std::partition(empty.begin(), empty.end(),
                 [](const Empties::Empty& each) { return each.block && each.block->isDropped(); });
  for (const auto& [id, block, vessel, isReused, mayBeRead] : empty) {
    if (vessel) parts_.remaker.emptied(launch, *vessel, isReused, lock);
    // That may have released the lock.
    if (block ? block->isFreed() : vessel && vessel->release) continue;
    if (!mayBeRead) parts_.pager.discard(*block);
    parts_.journal.add(Record::emptied, id);
  }
}

Guide::Ops Arena::opsFor(const Launch& launch, const Ticket& ticket) {
  if (launch.isOwn) return {};
  return parts_.guide.launching(launch.kind, ticket.oldest);
}

/// Does what the plan has for this launch, and remakes what the launch needs. Returns the faults of that remaking.
std::uint64_t Arena::followPlan(const Launch& launch, Ticket& ticket, Lock& lock) {
  Remaker& remaker = parts_.remaker;
  if (!remaker.isWatching()) {
    discardEmpty(launch, ticket, lock);
    for (const Plan::Op* op : opsFor(launch, ticket)) parts_.guide.start(op->moves);
    return 0;
  }
  const Remaker::Turn turn(remaker, lock);
  remaker.saveFreedLodgers(launch, lock);
  discardEmpty(launch, ticket, lock);
  const std::uint64_t faults = remaker.restore(launch, ticket, opsFor(launch, ticket), lock);
  remaker.admit(launch, ticket, lock);
  return faults;
}

void Arena::shareWith(CUdevice device) {
  if (device == parts_.card.device || std::ranges::count(peers_, device) > 0) return;
  int possible = 0;
  driver().deviceCanAccessPeer(&possible, device, parts_.card.device);
  if (possible != 0) {
    parts_.frames.allow(device);
    parts_.ranges.allow(device);
  }
  peers_.push_back(device);
}

void Arena::putOnTrial(const Launch& launch, Ticket& ticket, Lock& lock) {
  const bool fits = parts_.ledger.peak(Account::live) <= parts_.ledger.budget();
  if (fits && parts_.guide.planId() == 0 && !config().check) return trials_.concealExposed(launch, ticket);
  if (parts_.holds.empty()) trials_.beginIfDue(launch, ticket, lock);
}

void Arena::finish(const Launch& launch, Ticket& ticket, bool isEnqueued, Lock& lock) {
  const Overhead::Chore chore(parts_.overhead, parts_.pager.hasEvicted());
  Stream& stream = *launch.stream;
  Holds& holds = parts_.holds;
  try {
    parts_.stopwatch.stopLaunch(ticket.start, stream, ticket.serial);
    parts_.meter.stop(ticket.inPlaceStart, stream, &Counters::inPlaceNs, ticket.lostShare);
    if (stream.context() == parts_.card.context) parts_.overhead.launched(stream);
  } catch (const DriverError&) {  // NOLINT(bugprone-empty-catch): a time is lost, and the bookings must still end
  }
  parts_.remaker.finish(launch, ticket, isEnqueued, lock);
  for (const Access& access : ticket.accesses) Ranges::noteUse(access.block->range, stream.tail());
  // On another device's stream too, since what is queued behind it may name this arena's memory.
  if (launch.mayWait) holds.open(stream);
  auto letGo = [this, accesses = std::move(ticket.accesses), isBlind = launch.isBlind, use = stream.tail()] {
    for (const Access& access : accesses) parts_.pager.unbook(*access.block);
    if (isBlind) parts_.pager.unbookAll(use);
  };
  const std::size_t bytes = launch.isBlind ? parts_.ledger[Account::live] : ticket.bytes;
  holds.holdsUp(&stream) ? holds.defer(&stream, bytes, std::move(letGo)) : letGo();
}

/// The driver orders the legacy stream and blocking streams after each other, with no call that the hook could see.
void Arena::inheritHolds(Stream& stream) {
  Holds& holds = parts_.holds;
  holds.release();
  if (!holds.needsNewHold(stream)) return;
  stream.markBeforeHold();
  stream.advance();
  holds.open(stream);
}

void Arena::beginLookup(const Launch& launch, Lock& lock) {
  if (parts_.suspension.isAway()) throw DriverError{CUDA_ERROR_DEINITIALIZED};
  // What this shows could hide an access from a kernel that is on trial.
  if (launch.namesAll || !launch.pointers.empty()) trials_.awaitEnd(lock);
  const auto show = [&](const Allocation& allocation) {
    if (allocation.block) parts_.pager.show(*allocation.block);
  };
  if (launch.namesAll) parts_.allocations.forEach(show);
  for (const Pointer& pointer : launch.pointers) {
    if (const Allocation* allocation = parts_.allocations.namedBy(pointer.address)) show(*allocation);
  }
  parts_.ranges.beginLookup();
}

CUdeviceptr Arena::anyMappedAddress() const {
  const FrameId frame = parts_.frames.any();
  return frame != kNoFrame ? parts_.frames.chunk(frame).extent().address : 0;
}

void Arena::prepare(Lock& lock) {
  assertLocked();
  // Only at the end of a process or a context can a call get here while the job is suspended.
  if (parts_.suspension.isAway()) throw DriverError{CUDA_ERROR_DEINITIALIZED};
  Holds& holds = parts_.holds;
  if (holds.empty()) return;
  holds.release();
  // What finds no frame while most are held is used in place, which is slow. So that comes only after a wait.
  const std::size_t budget = parts_.ledger.pagedBudget();
  if (parts_.guide.isDue() || (parts_.ledger[Account::live] > budget && holds.bytes() > budget / 2)) holds.await(lock);
}

Meter::Start Arena::startStall(const Stream* stream, std::size_t pieces) {
  const bool hasOverflowed = parts_.pager.hasEvicted() || parts_.journal.counters.inPlaceNs > 0;
  const bool isTimed = hasOverflowed && stream != nullptr && stream->context() == parts_.card.context;
  return isTimed ? parts_.meter.start(*stream, pieces) : Meter::Start{};
}

void Arena::adoptPlanIfDue(Lock& lock) {
  // Whoever has the turn is carrying out errands of the plan in force.
  if (!parts_.guide.isDue() || !parts_.holds.empty() || parts_.remaker.isTurnTaken()) return;
  std::unordered_map<std::uint64_t, Block*> blocks;
  parts_.allocations.forEach([&](const Allocation& allocation) { blocks[allocation.id] = allocation.block.get(); });
  parts_.guide.adopt([&](std::uint64_t id) { return blocks[id]; }, lock);
  parts_.meter.forgetPast();
}

void Arena::keepRoom(Stream* stream) {
  ++calls_;
  if (!parts_.pager.hasEvicted() || parts_.guide.following()) return;
  parts_.pager.keepRoom();
  if (stream != nullptr && calls_ % kCallsBetweenMarks == 0) stream->mark();
}

void Arena::endStall(const Stream* stream, Meter::Start stall, bool waited) {
  const std::uint64_t mappingCalls = takeMappingCalls();
  parts_.journal.mapped(mappingCalls);
  if (stream != nullptr) parts_.meter.stop(stall, *stream, &Counters::stallNs, waited || mappingCalls > 0 ? 1 : 0);
}

}  // namespace huvm
