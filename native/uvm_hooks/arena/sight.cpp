#include "arena/sight.h"

#include <algorithm>
#include <utility>

#include "base/config.h"

namespace huvm {

void Sight::addRecent(Relay::Blocks& blocks) const {
  // More than one routine of a library works on.
  constexpr std::size_t kRecentBlocks = 16;
  std::vector<std::pair<std::uint64_t, CUdeviceptr>> named;
  allocations_.forEach([&](const Allocation& allocation) {
    const Block* block = allocation.block.get();
    if (block != nullptr && block->lastKernel > 0) named.emplace_back(block->lastKernel, allocation.extent.address);
  });
  const auto end = named.begin() + static_cast<std::ptrdiff_t>(std::min(named.size(), kRecentBlocks));
  std::partial_sort(named.begin(), end, named.end(), std::greater());
  std::for_each(named.begin(), end, [&](const auto& entry) { blocks.push_back(entry.second); });
}

const std::vector<std::uint64_t>& Sight::pin(const Launch& launch, Ticket& ticket) {
  names_.clear();
  ++launches_;
  const auto isNew = [&](const Allocation* allocation) {
    return allocation != nullptr && allocation->lastLaunch != launches_;
  };
  const auto name = [&](const Allocation& allocation) {
    allocation.lastLaunch = launches_;
    names_.push_back(allocation.id);
    ticket.bytes += allocation.extent.bytes;
    if (!allocation.block) return;
    ticket.blocks.push_back(allocation.block);
    ++allocation.block->pins;
  };
  Relay::Named own;
  ticket.blocks.reserve(launch.addresses.size());
  if (launch.namesAll) {
    allocations_.forEach(name);
  } else {
    for (const CUdeviceptr address : launch.addresses) {
      const Allocation* allocation = allocations_.namedBy(address);
      if (!isNew(allocation)) continue;
      name(*allocation);
      if (allocation->mayBeTable) own.smallIds.push_back(allocation->id);
      if (allocation->block) own.blocks.push_back(allocation->extent.address);
    }
  }
  // The relay listens from the start, since the first eviction may come between a table's builder and its user.
  Relay::Blocks inherited = launch.followsPointers ? relay_.pass(std::move(own)) : Relay::Blocks();
  if (launch.inherits && (pager_.pressured() || config().check)) {
    // The table may lie in a large workspace, where the relay does not look.
    if (launch.takesTable) addRecent(inherited);
    for (const CUdeviceptr address : inherited) {
      const Allocation* allocation = allocations_.holding(address);
      if (isNew(allocation) && ticket.bytes + allocation->extent.bytes <= card_.budgetBytes / 4 * 3) name(*allocation);
    }
  }
  if (launch.followsPointers) {
    for (const auto& block : ticket.blocks) block->lastKernel = launches_;
  }
  std::ranges::sort(names_);
  return names_;
}

void Sight::tryIfNew(const Launch& launch, Ticket& ticket, Lock& lock) {
  if (!launch.followsPointers || launch.namesAll || launch.mayWait) return;
  if (launch.kernel >= tried_.size()) tried_.resize(launch.kernel + 1);
  if (!config().check && (!pager_.pressured() || tried_[launch.kernel])) return;
  awaitForTrial(Stream::jobWork(card_.context), lock);
  if (pager_.lookups > 0) return;
  tried_[launch.kernel] = ticket.onTrial = true;
  allocations_.forEach([&](const Allocation& allocation) {
    if (allocation.block && allocation.block->pins == 0) pager_.conceal(*allocation.block);
  });
}

void Sight::concealAbsent() {
  if (pager_.lookups > 0 || std::exchange(evictionsSeen_, pager_.evictions()) == pager_.evictions()) return;
  allocations_.forEach([&](const Allocation& allocation) {
    Block* block = allocation.block.get();
    if (block != nullptr && block->pins == 0 && block->piecesOnCard < block->pieces.size()) pager_.conceal(*block);
  });
}

void awaitForTrial(const Fences& work, Lock& lock) {
  if (config().check) return work.await(lock);
  work.awaitBriefly(lock);
}

}  // namespace huvm
