#include "remake/remaker.h"

#include <algorithm>
#include <utility>

#include "base/config.h"
#include "base/gate.h"
#include "base/patience.h"
#include "remake/repeatable.h"

namespace huvm {
namespace {

/// Small scratch may take this share of the budget. Beyond that, nothing more is remembered.
constexpr std::size_t kSmallScratchShare = 16;
/// A launch that may wait ends all recipes, so a job that makes one in each step is not worth planning drops for.
constexpr std::uint64_t kLaunchesAfterWaiter = 20'000;

}  // namespace

Remaker::Turn::Turn(Remaker& remaker, Lock& lock) : remaker_(remaker) {
  // Threads seldom meet here, and a turn waits only for work that needs no later launch.
  while (!pollFor(1s, lock, [&] { return !remaker.isTurnTaken_; })) {
  }
  remaker.isTurnTaken_ = true;
}

bool Remaker::isWatching() const {
  return config().recompute && (tools_.pager.hasBeenShort() || config().recorderTimed);
}

/// Work behind a hold may never run unless other work does, and a capture must not see the hook's calls.
bool Remaker::isPaused() const { return waiters_ > 0 || Holds::exist() || Stream::isAnyCaptured(); }

const std::shared_ptr<Vessel>& Remaker::vesselOf(const Allocation& allocation) {
  if (!allocation.vessel) allocation.vessel = std::make_shared<Vessel>(allocation.extent, allocation.block);
  return allocation.vessel;
}

const std::shared_ptr<Vessel>& Remaker::vesselOf(const Allocation& segment, Lodger& lodger) {
  if (lodger.vessel) return lodger.vessel;
  lodger.vessel = std::make_shared<Vessel>(lodger.extent, nullptr);
  lodger.vessel->segment = vesselOf(segment);
  return lodger.vessel;
}

std::size_t Remaker::smallScratchLimit() const { return ledger_.pagedBudget() / kSmallScratchShare; }

void Remaker::allocated(Vessel& vessel, const Guide::Berth& berth) {
  vessel.isFresh = true;
  vessel.namings = 0;
  vessel.slot = berth.slot;
  if (berth.hasRecipe && vessel.block) recipes_.add(vessel);
}

/// A block that dropped ones depend on is kept, and they are not remade yet. A free can come with no stream to remake
/// on, and after an exception they are about to be freed as well.
void Remaker::freed(Vessel& vessel) {
  recipes_.remove(vessel);
  // A launch of another thread's may still have booked it.
  if (vessel.block && vessel.block->isDropped()) Pieces::reopen(*vessel.block);
  const std::shared_ptr<Version> version = vessel.version;
  if (!version) return;
  const bool isKept =
      vessel.block ? !vessel.isDropped() && !recipes_.dependingOn(*version).empty() : Recipes::isRead(*version);
  if (isKept && vessel.block) keptBlocks_.push_back(version);
  if (isKept && !vessel.block) vessel.charge = ledger_.charge(Account::smallScratch, vessel.extent.bytes);
  Recipes::lose(vessel, isKept ? vessel.shared_from_this() : nullptr);
}

/// Only its readers keep it, and so its segment, since the next launch may be long in coming.
void Remaker::freedLodger(Vessel& vessel) {
  vessel.release = [](const Fences&) {};
  if (vessel.version) freedLodgers_.push_back(vessel.version);
  Recipes::lose(vessel, vessel.shared_from_this());
}

void Remaker::saveFreedLodgers(const Launch& launch, Lock& lock) {
  // Other threads may add more while this one copies.
  for (; !freedLodgers_.empty(); freedLodgers_.pop_front()) {
    const std::shared_ptr<Version> version = freedLodgers_.front().lock();
    if (version) Recipes::stopKeeping(*version, preserve(streamFor(launch), *version, lock));
  }
}

void Remaker::emptied(const Launch& launch, Vessel& vessel, bool isReused, Lock& lock) {
  const std::shared_ptr<Version> version = vessel.version;
  const std::shared_ptr<Vessel> copy = version ? preserve(streamFor(launch), *version, lock) : nullptr;
  // Another thread has given it back to the driver meanwhile.
  if (vessel.release) return;
  if (vessel.block && vessel.block->isDropped()) Pieces::reopen(*vessel.block);
  Recipes::lose(vessel, copy);
  if (!isReused) return;
  recipes_.remove(vessel);
  vessel.lineage = 0;
  if (!vessel.block) return allocated(vessel, {});
  // Another stream may still be using a freed tensor beside the new one, and the hook zeroes all of the segment.
  vessel.written.add(vessel.block->range.used());
  allocated(vessel, tools_.guide.berthOf(*vessel.block));
}

/// The stream to remake on. While there is a hold, even on another device, that is the hook's own: other streams must
/// not have to wait behind the hold for these blocks.
Stream& Remaker::streamFor(const Launch& launch) {
  return launch.stream->context() == card_.context && !Holds::exist() ? *launch.stream : tools_.workbench.ownStream();
}

std::uint64_t Remaker::restore(const Launch& launch, const Ticket& ticket, const Guide::Ops& ops, Lock& lock) {
  tools_.judge.deliver();
  const std::size_t rescues = keptBlocks_.empty() ? 0 : releaseKeptBlocks(streamFor(launch), lock);
  for (const Plan::Op* op : ops) {
    if (op->errands) runErrands(streamFor(launch), *op->errands, lock);
    tools_.guide.start(op->moves);
  }
  Vessels missed;
  for (const Operand& operand : ticket.operands) {
    if (operand.vessel->block && operand.vessel->block->isDropped()) missed.push_back(operand.vessel);
  }
  // Nothing could be remade behind such a launch without the risk of a deadlock.
  if (launch.mayWait) missed = recipes_.dropped();
  const std::size_t misses = missed.empty() ? 0 : remake(streamFor(launch), missed, lock);
  if (launch.mayWait) recipes_.forgetAll();
  tools_.journal.counters.faults += rescues + misses;
  return rescues + misses + tools_.workbench.takeFaults();
}

void Remaker::runErrands(Stream& stream, const Plan::Errands& errands, Lock& lock) {
  const auto vesselsIn = [&](const std::vector<std::size_t>& slots) {
    Vessels vessels;
    for (const std::size_t slot : slots) {
      if (Vessel* vessel = recipes_.find(tools_.guide.blockIn(slot))) vessels.push_back(vessel->shared_from_this());
    }
    return vessels;
  };
  for (const auto& vessel : vesselsIn(errands.drops)) drop(stream, *vessel, lock);
  Vessels dropped = vesselsIn(errands.remakes);
  const Vessels wanted = dropped;
  std::erase_if(dropped, [](const auto& vessel) { return !vessel->isDropped(); });
  if (!dropped.empty()) Batch(tools_, stream, &errands).remake(dropped, lock);
  // The batch may have been shorter than planned, and a move that has been made already does nothing.
  for (const auto& moves : errands.rerunMoves) tools_.guide.start(moves);
  for (const auto& vessel : wanted) rehearse(stream, *vessel, lock);
}

bool Remaker::mayDrop(const Vessel& vessel) const {
  return !isPaused() && !vessel.isDropped() && !vessel.block->isBooked() && vessel.version &&
         std::ranges::all_of(vessel.block->pieces, &Piece::hasFrame) && recipes_.canDrop(*vessel.version);
}

void Remaker::drop(Stream& stream, Vessel& vessel, Lock& lock) {
  if (!mayDrop(vessel)) return;
  // A launch on another stream may only look as if it read the block. A checksum that missed its write would match.
  vessel.written.add(vessel.block->range.used());
  std::shared_ptr<Vessel> checksum = tools_.workbench.newChecksums(stream, 1, lock);
  tools_.workbench.run(stream, {vessel.shared_from_this(), checksum}, lock, [&] {
    tools_.judge.take(stream, {{vessel.extent, checksum->extent.address}}, lock);
  });
  // The lock was released meanwhile.
  if (!mayDrop(vessel)) return;
  tools_.pager.drop(*vessel.block);
  vessel.checksum = std::move(checksum);
}

/// A rehearsal comes when the plan would have remade the block, so that it finds the inputs as a remake would.
void Remaker::rehearse(Stream& stream, Vessel& vessel, Lock& lock) {
  const Version* version = vessel.version.get();
  if (version == nullptr || !version->maker || !version->isAtHand() || vessel.writers > 0) return;
  if (recipes_.canDrop(*version) || isPaused() || !tools_.judge.canAsk()) return;
  const std::vector<std::uint64_t> lineages = Recipes::lineagesFor(*version);
  if (std::ranges::any_of(lineages, [&](std::uint64_t lineage) { return recipes_.hasFailed(lineage); })) return;
  // Its maker may only have left some of it unfilled. That gets another try on zeros before the rest is blamed.
  const auto blamed = version->isTakenAsFilled ? std::vector{lineages.front()} : lineages;
  const auto note = [this, lineages, blamed](bool passed) {
    recipes_.noteRehearsal(passed ? lineages : blamed, passed);
  };
  Batch(tools_, stream).rehearse(vessel.shared_from_this(), note, lock);
}

std::size_t Remaker::remake(Stream& stream, const Vessels& dropped, Lock& lock) {
  if (dropped.empty()) return 0;
  // If the job is only a little ahead of its plan, that has the scratch for this.
  const Vessel& first = *dropped.front();
  Batch(tools_, stream, tools_.guide.errandsRemaking(*first.block, first.slot)).remake(dropped, lock);
  return dropped.size();
}

std::size_t Remaker::remakeDependents(Stream& stream, const Version& version, Lock& lock) {
  std::size_t all = 0;
  // What other threads free meanwhile can make more blocks depend on it.
  while (const std::size_t count = remake(stream, recipes_.dependingOn(version), lock)) all += count;
  return all;
}

std::size_t Remaker::releaseKeptBlocks(Stream& stream, Lock& lock) {
  std::size_t remade = 0;
  for (; !keptBlocks_.empty(); keptBlocks_.pop_front()) {
    const std::shared_ptr<Version> version = keptBlocks_.front().lock();
    if (!version) continue;
    remade += remakeDependents(stream, *version, lock);
    Recipes::stopKeeping(*version);
  }
  return remade;
}

void Remaker::admit(const Launch& launch, Ticket& ticket, Lock& lock) {
  std::vector<Operand>& operands = ticket.operands;
  const bool isLocal = launch.stream->context() == card_.context;
  const bool isUnderstood = writes_.markWritten(launch, operands);
  const bool mayLearn = isLocal && !launch.mayWait && !isPaused() && tools_.judge.open(lock);
  if (mayLearn && tools_.judge.canAsk() && writes_.decideToSample(launch, operands)) {
    ticket.sample = sampler_.open(launch, operands);
    writes_.setPointsOutside(launch.code, pointsOutside(launch.copyCommand()));
  }

  const auto hasFailed = [&](const Operand& one) {
    return one.isWritten && recipes_.hasFailed(lineageAfter(launch, operands, one));
  };
  findWorkspaces(launch, operands);
  for (Operand& operand : operands) {
    operand.fill = fillOf(launch, operand);
    if (operand.fill != 0 && hasFailed(operand)) operand.fill = 0;
  }
  const bool isRepeatable =
      isLocal && isUnderstood && looksRepeatable(launch, operands) && std::ranges::none_of(operands, hasFailed);
  const Recipes::Remembered remembered =
      mayLearn && isRepeatable ? remember(launch, operands, lock) : Recipes::Remembered{};
  for (const Operand& operand : operands) {
    if (operand.isWritten && operand.vessel->version) overwrite(streamFor(launch), *operand.vessel, lock);
  }

  ticket.isLean = launch.form >= Form::normKernel && std::ranges::all_of(operands, [](const Operand& one) {
                    return one.fill != 0 || !one.vessel->isFresh || !one.vessel->block;
                  });

  // Nothing below can fail, so `finish` knows what to undo.
  for (std::size_t index = 0; index < operands.size(); ++index) {
    Vessel& vessel = *operands[index].vessel;
    if (operands[index].isWritten) ++vessel.writers, vessel.lineage = lineageAfter(launch, operands, operands[index]);
    if (remembered.instruction && remembered.outputs[index] && !vessel.release)
      Recipes::give(vessel, remembered.outputs[index]);
    vessel.isFresh = false;
    if (vessel.segment) vessel.segment->isFresh = false;
    vessel.namings = std::min(vessel.namings + 1, UINT8_MAX);
  }
  ticket.instruction = remembered.instruction;
  ticket.isWatched = true;
  waiters_ += launch.mayWait ? 1 : 0;
  sinceWaiter_ = launch.mayWait ? 0 : sinceWaiter_ + 1;
  ticket.isRepeatable = isRepeatable && !writes_.pointsOutside(launch.code) && sinceWaiter_ > kLaunchesAfterWaiter;
}

Recipes::Remembered Remaker::remember(const Launch& launch, const std::vector<Operand>& operands, Lock& lock) {
  const std::size_t share = smallScratchLimit();
  if (!recipes_.wants(operands) || ledger_[Account::smallScratch] > share || !limits_.hasSlack(2 * share)) return {};
  Command command = launch.copyCommand();
  writes_.setPointsOutside(launch.code, pointsOutside(command));
  if (writes_.pointsOutside(launch.code)) return {};
  for (const Operand& operand : operands) {
    if (!recipes_.needsZeros(operand)) continue;
    tools_.workbench.run(*launch.stream, {operand.vessel}, lock,
                         [&] { Workbench::set(*launch.stream, operand.vessel->extent, 0, lock); });
  }
  return recipes_.wants(operands) ? recipes_.remember(launch, std::move(command), operands) : Recipes::Remembered{};
}

void Remaker::overwrite(Stream& stream, Vessel& vessel, Lock& lock) {
  const std::shared_ptr<Version> version = vessel.version;
  Recipes::lose(vessel, preserve(stream, *version, lock));
}

/// Lets recipes do without the version's vessel. Gives the copy that takes its place, if one is needed.
std::shared_ptr<Vessel> Remaker::preserve(Stream& stream, const Version& version, Lock& lock) {
  const std::shared_ptr<Vessel> vessel = version.vessel()->shared_from_this();
  std::shared_ptr<Vessel> copy;
  // Lodgers can add up to far more than small allocations do.
  if (vessel->block || (vessel->segment && ledger_[Account::smallScratch] > smallScratchLimit())) {
    remakeDependents(stream, version, lock);
  } else if (Recipes::isRead(version)) {
    copy = tools_.workbench.smallScratch(vessel->extent.bytes);
    tools_.workbench.run(stream, {vessel, copy}, lock, [&] { Workbench::copy(stream, *copy, *vessel, lock); });
  }
  return copy;
}

void Remaker::begin(const Launch& launch, Ticket& ticket, Lock& lock) {
  for (const Operand& operand : ticket.operands) {
    const Vessel& vessel = *operand.vessel;
    launch.stream->wait(vessel.busy);
    if (vessel.segment) launch.stream->wait(vessel.segment->busy);
    if (operand.isLikelyWritten && vessel.pagedBlock()) tools_.pager.noteWrite(*vessel.pagedBlock());
  }
  // A later wait for the hook's own work must not have to wait for this launch too.
  if (launch.mayWait) launch.stream->mark();
  if (ticket.sample) sampler_.begin(launch, *ticket.sample, lock);
}

void Remaker::finish(const Launch& launch, Ticket& ticket, bool isEnqueued, Lock& lock) {
  Stream& stream = *launch.stream;
  if (ticket.sample) sampler_.finish(launch, ticket, isEnqueued, lock);
  if (!ticket.isWatched) return;
  if (ticket.instruction && !isEnqueued) Recipes::retract(*ticket.instruction);
  for (const Operand& operand : ticket.operands) {
    if (operand.isWritten) --operand.vessel->writers, operand.vessel->written.add(stream.tail());
  }
  waiters_ -= launch.mayWait ? 1 : 0;
}

void Remaker::forgetKernels(Lock& lock) {
  if (!isWatching()) return;
  const Gate::Pass pass(lock);
  {
    const Turn turn(*this, lock);
    const Vessels dropped = recipes_.dropped();
    if (!dropped.empty()) remake(tools_.workbench.ownStream(), dropped, lock);
    recipes_.forgetAll();
  }
  tools_.workbench.work().await(lock);
}

}  // namespace huvm
