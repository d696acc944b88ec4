#include "arena/bookings.h"

#include <algorithm>
#include <utility>

namespace huvm {
namespace {

constexpr std::uint32_t kNoOperand = UINT32_MAX;

}  // namespace

void Bookings::book(const Launch& launch, Ticket& ticket) {
  ++count_;
  isWatched_ = parts_.remaker.isWatching();
  ticket.accesses.reserve(launch.pointers.size());
  ticket.operands.reserve(launch.pointers.size());
  if (launch.namesAll) {
    parts_.allocations.forEach([&](const Allocation& each) { name(each, {each.extent.address}, launch, ticket); });
  }
  for (const Pointer& pointer : launch.pointers) {
    if (const Allocation* named = parts_.allocations.namedBy(pointer.address)) name(*named, pointer, launch, ticket);
  }
  std::ranges::sort(ticket.operands, {}, &Operand::id);
}

void Bookings::name(const Allocation& allocation, const Pointer& pointer, const Launch& launch, Ticket& ticket) {
  if (std::exchange(allocation.lastBooking, count_) != count_) {
    ticket.bytes += allocation.extent.bytes;
    if (ticket.oldest == 0 || allocation.id < ticket.oldest) ticket.oldest = allocation.id;
    allocation.operand = kNoOperand;
    allocation.access = ticket.accesses.size();
    if (allocation.block) ticket.accesses.push_back({allocation.block, false}), Pager::book(*allocation.block);
  }
  if (allocation.block && pointer.mayWrite) ticket.accesses[allocation.access].mayWrite = true;
  const bool hasLodgers = isWatched_ && !allocation.lodgers.empty();
  // A version is left from an earlier life of the segment, and must go before a lodger overwrites it.
  if (hasLodgers && nameLodgers(allocation, pointer, launch, ticket) && !allocation.vessel->version) return;

  if (allocation.operand == kNoOperand) {
    allocation.operand = ticket.operands.size();
    ticket.operands.push_back(
        {allocation.id, isWatched_ ? Remaker::vesselOf(allocation) : nullptr, allocation.segment.tensors});
  }
  if (isWatched_) ticket.operands[allocation.operand].add(pointer, allocation.extent);
  if (hasLodgers) ticket.operands[allocation.operand].isMovable = false;
}

/// True if the pointer is known to be for one lodger alone.
bool Bookings::nameLodgers(const Allocation& segment, const Pointer& pointer, const Launch& launch, Ticket& ticket) {
  // What a kernel reaches through a table is known only by its allocation.
  if (launch.namesAll || (launch.followsPointers && pointer.position == kNoPosition)) {
    for (auto& [address, lodger] : segment.lodgers) operandFor(segment, lodger, ticket).add(pointer, lodger.extent);
    return false;
  }
  const auto next = segment.lodgers.upper_bound(pointer.address);
  Lodger* last = next != segment.lodgers.begin() ? &std::prev(next)->second : nullptr;
  // It may be the next tensor's start less some padding.
  const bool isAmbiguous = (last == nullptr || pointer.address > last->extent.address) &&
                           next != segment.lodgers.end() && next->first - pointer.address <= Allocations::kMargin;
  if (isAmbiguous && launch.followsPointers) suspect(segment, next->second, ticket);
  if (last == nullptr) return false;
  const std::size_t offset = pointer.address - last->extent.address;
  if (offset >= last->extent.bytes) {
    if (offset - last->extent.bytes < Allocations::kMargin && launch.followsPointers) suspect(segment, *last, ticket);
    return false;
  }
  Operand& operand = operandFor(segment, *last, ticket);
  operand.add(pointer, last->extent);
  // A copy of a lodger has to fit in a frame.
  if (isAmbiguous || last->extent.bytes > parts_.card.frameBytes) operand.isMovable = false;
  return true;
}

/// The launch may write to a lodger that it only points near. That matters only if a recipe has read it.
void Bookings::suspect(const Allocation& segment, Lodger& lodger, Ticket& ticket) const {
  if (!lodger.vessel || !lodger.vessel->version) return;
  operandFor(segment, lodger, ticket).add({lodger.extent.address}, lodger.extent);
}

Operand& Bookings::operandFor(const Allocation& segment, Lodger& lodger, Ticket& ticket) const {
  if (std::exchange(lodger.lastBooking, count_) != count_) {
    lodger.operand = ticket.operands.size();
    ticket.operands.push_back({lodger.id, Remaker::vesselOf(segment, lodger)});
  }
  return ticket.operands[lodger.operand];
}

}  // namespace huvm
