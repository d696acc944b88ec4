#pragma once

#include <cstdint>
#include <vector>

#include "remake/recipe.h"

namespace huvm {

/// What each kernel writes, as learnt from samples: checksums of its operands before and after a launch. It goes by the
/// position in the arguments, so it comes to hold for any sizes.
class Writes {
 public:
  /// An operand's first position in a kernel's arguments, and whether it has several. That matters because `a += b` and
  /// `c = a + b` are one kernel.
  using Role = std::uint64_t;
  /// Stands for the roles and the sizes of a launch's operands.
  using Shape = std::uint64_t;
  static Role roleOf(const Operand& operand);
  static Shape shapeOf(const std::vector<Operand>& operands);

  /// Sets `isWritten` and `isLikelyWritten`. False unless the launch is known to write nothing but its operands.
  bool markWritten(const Launch& launch, std::vector<Operand>& operands);
  /// Counts a launch, and returns whether to sample it. If so, its shape and roles count as sampled from now on.
  bool decideToSample(const Launch& launch, const std::vector<Operand>& operands);
  void learnOperand(std::uint32_t code, const Positions& positions, bool hasChanged);
  /// Ends a sample. `othersChanged` is about the small allocations that the launch did not name.
  void learnShape(std::uint32_t code, Shape shape, bool othersChanged);

  /// Whether the kernel, when that was last looked at, was given memory that is not the hook's.
  [[nodiscard]] bool pointsOutside(std::uint32_t code) const {
    return code < byCode_.size() && byCode_[code].pointsOutside;
  }
  void setPointsOutside(std::uint32_t code, bool outside) { kernel(code).pointsOutside = outside; }

 private:
  enum class Use : std::uint8_t { unseen, sampled, read, written };
  struct Kernel {
    /// Ascending.
    std::vector<std::pair<Role, Use>> roles;
    /// The first few that were sampled, and those of them that have been learnt.
    std::vector<Shape> sampledShapes;
    std::vector<Shape> learntShapes;
    std::uint64_t launches = 0;
    /// In how many samples in a row some small allocation has changed that the launch did not name.
    int suspicions = 0;
    bool isSampleDue = false;
    bool pointsOutside = false;

    Use& useOf(Role role);
    /// For an operand with several positions: each later one has been seen unchanged, and none has been seen written.
    bool leavesEachAlone(const Positions& positions);
  };

  Kernel& kernel(std::uint32_t code);

  std::vector<Kernel> byCode_;
};

}  // namespace huvm
