#include "remake/writes.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "transfer/checksums_abi.h"

namespace huvm {
namespace {

/// Weights and optimizer state are named again in every step, and an activation only a few times in all.
constexpr std::uint8_t kLongLivedNamings = 8;

/// An optimizer's kernels have more operands than a sample can hold, and nothing is remade from them.
bool canLearn(const Launch& launch, const std::vector<Operand>& operands) {
  return launch.form != Form::opaque && launch.form != Form::transfer && !launch.namesAll &&
         operands.size() <= kMaxEntries;
}

bool isShared(const Positions& positions) { return positions.size() > 1; }

}  // namespace

Writes::Position& Writes::Kernel::operator[](std::uint32_t at) {
  const auto found = std::ranges::lower_bound(positions, at, {}, &Position::at);
  return found != positions.end() && found->at == at ? *found : *positions.insert(found, {at});
}

bool Writes::Kernel::onlyReads(const Positions& all) {
  return std::ranges::all_of(all, [&](std::uint32_t at) { return (*this)[at].use == Position::Use::read; });
}

/// A kernel that is given one operand twice is usually working in place.
bool Writes::Kernel::seemsToWrite(const Positions& all) {
  return isShared(all) ||
         std::ranges::any_of(all, [&](std::uint32_t at) { return (*this)[at].use == Position::Use::written; });
}

Writes::Kernel& Writes::kernel(std::uint32_t code) {
  if (code >= byCode_.size()) byCode_.resize(code + 1);
  return byCode_[code];
}

void Writes::judge(const Launch& launch, std::vector<Operand>& operands) {
  Kernel* known = canLearn(launch, operands) ? &kernel(launch.code) : nullptr;
  // An optimizer looks as if it only read the weights while the learning rate is 0, or while a loss scaler skips steps.
  // But it gives no allocation its first data, and so is not believed.
  const bool isCreative = std::ranges::any_of(operands, [](const Operand& one) { return one.vessel->isFresh; });
  for (Operand& operand : operands) {
    const Vessel& vessel = *operand.vessel;
    const bool isBelieved =
        known != nullptr && !operand.isIndirect && (isCreative || vessel.namings < kLongLivedNamings);
    operand.isWritten = vessel.isFresh || (operand.mayWrite && !(isBelieved && known->onlyReads(operand.positions)));
    operand.isLikelyWritten = operand.isWritten && (known == nullptr || known->seemsToWrite(operand.positions));
  }
}

/// A kernel is sampled at its 1st, 4th, 16th launch and so on, and whenever it shows something new.
bool Writes::takeSample(const Launch& launch, const std::vector<Operand>& operands) {
  if (!canLearn(launch, operands) || operands.empty()) return false;
  Kernel& known = kernel(launch.code);
  ++known.launches;
  bool isDue = std::has_single_bit(known.launches) && std::countr_zero(known.launches) % 2 == 0;
  for (const Operand& operand : operands) {
    if (operand.vessel->isFresh) continue;
    for (const std::uint32_t at : operand.positions) {
      Position& position = known[at];
      if (!std::exchange(isShared(operand.positions) ? position.sampledShared : position.sampledAlone, true)) {
        isDue = true;
      }
    }
  }
  return isDue;
}

void Writes::learn(std::uint32_t code, const Positions& positions, bool hasChanged) {
  using Use = Position::Use;
  Kernel& known = kernel(code);
  // In `a += b` the same kernel as in `c = a + b` is given `a` twice, and only its output's position is to blame.
  if (hasChanged && isShared(positions) && !known.onlyReads(positions)) return;
  for (const std::uint32_t at : positions) {
    Use& use = known[at].use;
    use = std::max(use, hasChanged ? Use::written : Use::read);
  }
}

}  // namespace huvm
