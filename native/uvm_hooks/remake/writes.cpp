#include "remake/writes.h"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include "transfer/checksums_abi.h"

namespace huvm {
namespace {

/// A kernel may use a workspace only for some sizes. So each shape is sampled, until there have been this many.
constexpr std::size_t kEnoughShapes = 8;
/// Work on another stream can change an allocation during a sample, but seldom so many times in a row.
constexpr int kEnoughSuspicions = 3;

bool canLearn(const Launch& launch, const std::vector<Operand>& operands) {
  return launch.form != Form::opaque && launch.form != Form::copyOrMemset && !launch.namesAll &&
         operands.size() < kMaxEntries;
}

/// PyTorch's simple kernels have no workspace, and write the same operands whatever the sizes.
std::size_t enoughShapes(const Launch& launch) { return launch.form >= Form::normKernel ? 1 : kEnoughShapes; }

/// Adds a shape. False if it was there already, or if there are enough.
bool addShape(std::vector<Writes::Shape>& shapes, Writes::Shape shape) {
  if (shapes.size() >= kEnoughShapes || std::ranges::count(shapes, shape) > 0) return false;
  shapes.push_back(shape);
  return true;
}

Writes::Role loneRole(std::uint32_t position) { return Writes::Role{position} << 1; }

Writes::Role roleAt(const Positions& positions) {
  return loneRole(positions.empty() ? kNoPosition : *positions.begin()) | (positions.size() > 1 ? 1 : 0);
}

/// `f(x, x, y)` and `f(x, y, x)` give x one role, though only one of them may write it. So each of an operand's later
/// positions has a role too, which only says whether a sample has shown that position to be left alone.
Writes::Role laterRole(std::uint32_t position) { return ~Writes::Role{position}; }

std::span<const std::uint32_t> laterOf(const Positions& positions) {
  return {positions.begin() + (positions.empty() ? 0 : 1), positions.end()};
}

}  // namespace

Writes::Role Writes::roleOf(const Operand& operand) { return roleAt(operand.positions); }

Writes::Shape Writes::shapeOf(const std::vector<Operand>& operands) {
  // A sum, since the operands are in the order of their ids.
  Shape shape = 0;
  for (const Operand& operand : operands) shape += mix(mix(roleOf(operand)) + operand.vessel->extent.bytes);
  return shape;
}

Writes::Use& Writes::Kernel::useOf(Role role) {
  auto found = std::ranges::lower_bound(roles, std::pair(role, Use::unseen));
  if (found == roles.end() || found->first != role) found = roles.emplace(found, role, Use::unseen);
  return found->second;
}

bool Writes::Kernel::leavesEachAlone(const Positions& positions) {
  if (positions.size() <= 1) return true;
  const auto isRead = [&](std::uint32_t later) { return useOf(laterRole(later)) == Use::read; };
  const auto isWritten = [&](std::uint32_t position) { return useOf(loneRole(position)) == Use::written; };
  return std::ranges::all_of(laterOf(positions), isRead) && std::ranges::none_of(positions, isWritten);
}

Writes::Kernel& Writes::kernel(std::uint32_t code) {
  if (code >= byCode_.size()) byCode_.resize(code + 1);
  return byCode_[code];
}

bool Writes::markWritten(const Launch& launch, std::vector<Operand>& operands) {
  for (Operand& operand : operands) {
    operand.isWritten = operand.isLikelyWritten = operand.mayWrite || operand.vessel->isFresh;
    operand.mayBeReadFresh = operand.vessel->isFresh && !operand.mayWrite;
  }
  if (!canLearn(launch, operands)) return launch.form == Form::copyOrMemset;
  Kernel& known = kernel(launch.code);
  const bool isLearnt = known.learntShapes.size() >= enoughShapes(launch) ||
                        std::ranges::count(known.learntShapes, shapeOf(operands)) > 0;
  const bool isCreative = std::ranges::any_of(operands, [](const Operand& one) { return one.vessel->isFresh; });
  bool showsOutput = false;
  for (Operand& operand : operands) {
    const Use use = known.useOf(roleOf(operand));
    showsOutput = showsOutput || use == Use::written || (operand.vessel->isFresh && use != Use::read);
    operand.mayBeReadFresh = operand.vessel->isFresh && use != Use::written;
    if (operand.vessel->isFresh) continue;
    // A launch that gives no allocation its first data changes something, though perhaps not every time. An optimizer
    // looks idle while the learning rate is 0, and a clamp while all is in range.
    const bool isInPlace = !isCreative && operand.positions.size() > 1;
    const bool isDoubtful = isInPlace || (!isCreative && operand.vessel->isLongLived());
    // Where a segment has several tensors, a role says nothing of which of them the launch is given.
    const bool isAmbiguous = operand.tensors > 1 && operand.vessel->version;
    const bool isOnlyRead = use == Use::read && known.leavesEachAlone(operand.positions);
    operand.isWritten = !isOnlyRead || !isLearnt || isDoubtful || isAmbiguous || operand.isIndirect;
    operand.isLikelyWritten = use == Use::written || isInPlace;
  }
  // An elementwise kernel always has an output, even if it has so far written the bytes that were there. A doubt
  // about one operand does not clear the others.
  if (launch.form == Form::elementwiseKernel && !showsOutput) {
    for (Operand& operand : operands) operand.isWritten = true;
  }
  return isLearnt && known.suspicions == 0;
}

/// A kernel is sampled at its 1st, 4th, 16th launch and so on, and whenever it shows something new.
bool Writes::decideToSample(const Launch& launch, const std::vector<Operand>& operands) {
  if (!canLearn(launch, operands) || operands.empty()) return false;
  Kernel& known = kernel(launch.code);
  ++known.launches;
  bool isDue = std::has_single_bit(known.launches) && std::countr_zero(known.launches) % 2 == 0;
  isDue = std::exchange(known.isSampleDue, false) || isDue;
  isDue = addShape(known.sampledShapes, shapeOf(operands)) || isDue;
  const auto notice = [&](Role role) {
    if (Use& use = known.useOf(role); use == Use::unseen) use = Use::sampled, isDue = true;
  };
  for (const Operand& operand : operands) {
    if (operand.vessel->isFresh) continue;
    notice(roleOf(operand));
    for (const std::uint32_t later : laterOf(operand.positions)) notice(laterRole(later));
  }
  return isDue;
}

void Writes::learnOperand(std::uint32_t code, const Positions& positions, bool hasChanged) {
  Kernel& known = kernel(code);
  Use& use = known.useOf(roleAt(positions));
  use = std::max(use, hasChanged ? Use::written : Use::read);
  if (hasChanged) return;
  for (const std::uint32_t later : laterOf(positions)) known.useOf(laterRole(later)) = Use::read;
}

void Writes::learnShape(std::uint32_t code, Shape shape, bool othersChanged) {
  Kernel& known = kernel(code);
  addShape(known.learntShapes, shape);
  if (known.suspicions >= kEnoughSuspicions) return;
  known.suspicions = othersChanged ? known.suspicions + 1 : 0;
  known.isSampleDue = othersChanged;
}

}  // namespace huvm
