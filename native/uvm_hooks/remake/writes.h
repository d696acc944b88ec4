#pragma once

#include <cstdint>
#include <vector>

#include "remake/recipe.h"

namespace huvm {

/// What each kernel writes, as learnt from samples: checksums of its operands before and after a launch. It goes by the
/// position in the arguments, so it holds for any sizes.
class Writes {
 public:
  /// Sets `isWritten` and `isLikelyWritten`.
  void judge(const Launch& launch, std::vector<Operand>& operands);
  /// For a launch that has been judged. It then counts as sampled.
  bool takeSample(const Launch& launch, const std::vector<Operand>& operands);
  void learn(std::uint32_t code, const Positions& positions, bool hasChanged);

  /// Whether the kernel, when that was last looked at, was given memory that is not the hook's.
  [[nodiscard]] bool pointsOutside(std::uint32_t code) const {
    return code < byCode_.size() && byCode_[code].pointsOutside;
  }
  void setPointsOutside(std::uint32_t code, bool outside) { kernel(code).pointsOutside = outside; }

 private:
  struct Position {
    enum class Use : std::uint8_t { unknown, read, written };

    std::uint32_t at;
    Use use = Use::unknown;
    /// Whether it has been sampled as the only pointer to its operand, and as one of several.
    bool sampledAlone = false;
    bool sampledShared = false;
  };
  struct Kernel {
    /// Ascending.
    std::vector<Position> positions;
    std::uint64_t launches = 0;
    bool pointsOutside = false;

    Position& operator[](std::uint32_t at);
    bool onlyReads(const Positions& all);
    bool seemsToWrite(const Positions& all);
  };

  Kernel& kernel(std::uint32_t code);

  std::vector<Kernel> byCode_;
};

}  // namespace huvm
