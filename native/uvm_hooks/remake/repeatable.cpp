#include "remake/repeatable.h"

#include <algorithm>
#include <cstring>

#include "base/driver.h"
#include "transfer/memory.h"

namespace huvm {

bool looksRepeatable(const Launch& launch, const std::vector<Operand>& operands) {
  const auto isSafe = [&](const Operand& operand) {
    const bool changesBlock = operand.isWritten && operand.vessel->block && !operand.vessel->isFresh;
    const bool isAlsoInput = operand.positions.size() > 1;
    // Adding to old data is what atomics do, and they can pass a rehearsal by luck.
    return operand.isMovable &&
           (!changesBlock || launch.form == Form::transfer || (launch.form == Form::elementwiseKernel && isAlsoInput));
  };
  return launch.form >= Form::statelessKernel && !launch.namesAll && std::ranges::all_of(operands, isSafe);
}

bool pointsOutside(const Command& command) {
  // Most words are sizes, or are too large to be addresses.
  constexpr Extent kPossible{CUdeviceptr{1} << 32, std::size_t{1} << 47};
  const Extent ours = addressSpace();
  for (std::size_t at = 0; at + sizeof(CUdeviceptr) <= command.arguments.size(); at += sizeof(CUdeviceptr)) {
    CUdeviceptr word = 0;
    std::memcpy(&word, &command.arguments[at], sizeof word);
    if (word - kPossible.address >= kPossible.bytes || word - ours.address < ours.bytes) continue;
    int type = 0;
    if (driver().pointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, word) == CUDA_SUCCESS) return true;
  }
  return false;
}

}  // namespace huvm
