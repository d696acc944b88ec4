#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "remake/recipe.h"

namespace huvm {

using Vessels = std::vector<std::shared_ptr<Vessel>>;

/// Keeps the recipes whole, and knows which kinds have been rehearsed. It enqueues nothing.
class Recipes {
 public:
  /// From now on, launches that write to this block are remembered.
  void add(Vessel& vessel) { blocks_.emplace(vessel.block.get(), &vessel); }
  void remove(const Vessel& vessel) { blocks_.erase(vessel.block.get()); }
  /// Null unless it has been added.
  [[nodiscard]] Vessel* find(const Block* block) const;
  [[nodiscard]] Vessels dropped() const;

  /// Whether a launch would begin or continue a recipe.
  [[nodiscard]] bool wants(const std::vector<Operand>& operands) const;
  /// A launch may fill only part of a fresh block, by a length that depends on the data. If the block is to have a
  /// recipe, the rest must come out the same too.
  [[nodiscard]] bool needsZeros(const Operand& operand) const;
  /// What a remembered launch gives each operand, until `Recipes::give` puts that in place.
  struct Remembered {
    std::shared_ptr<Instruction> instruction;
    std::vector<std::shared_ptr<Version>> outputs;
  };
  /// Comes before the written operands lose their versions. Nothing, if the recipe would be too long.
  Remembered remember(const Launch& launch, Command command, const std::vector<Operand>& operands);
  static void give(Vessel& vessel, const std::shared_ptr<Version>& version);
  /// For an instruction whose launch has failed.
  static void retract(const Instruction& instruction);
  /// No block may be dropped.
  void forgetAll();

  [[nodiscard]] static bool isRead(const Version& version);
  /// The dropped blocks that must be remade before a version that is at hand may go.
  [[nodiscard]] Vessels dependingOn(const Version& version) const;
  /// A vessel's data is about to be overwritten or freed. It lives on in `kept`, or else must have no such dependents.
  static void lose(Vessel& vessel, std::shared_ptr<Vessel> kept = nullptr);
  /// The same for a version that has been kept.
  static void stopKeeping(Version& version);

  /// Whether it has a recipe, all of whose kinds have passed a rehearsal.
  [[nodiscard]] bool canRemake(const Version& version) const;
  /// The same, and a rehearsal has also compared a block of its own kind, byte for byte.
  [[nodiscard]] bool canDrop(const Version& version) const;
  /// What a rehearsal of a version with a maker would put to the test. Its own kind comes first.
  [[nodiscard]] static std::vector<std::uint64_t> kindsFor(const Version& version);
  [[nodiscard]] bool hasFailed(std::uint64_t kind) const;
  void noteRehearsal(const std::vector<std::uint64_t>& kinds, bool passed);

  /// Checks that every recipe is whole.
  void audit() const;

 private:
  [[nodiscard]] bool isTrusted(std::uint64_t kind) const { return passed_.contains(kind) && !hasFailed(kind); }

  std::unordered_map<const Block*, Vessel*> blocks_;
  std::unordered_set<std::uint64_t> passed_;
  std::unordered_set<std::uint64_t> failed_;
  std::uint64_t lastSerial_ = 0;
};

/// The kind that a launch gives to one of its operands by writing to it.
std::uint64_t kindAfter(const Launch& launch, const std::vector<Operand>& operands, const Operand& operand);

/// Calls `visit` once for `version`, which must have a maker, and once for each version that must be remade for it.
/// `seen` gets them all, and those that it has already are passed over.
void forEachToRemake(const Version& version, std::unordered_set<const Version*>& seen,
                     const std::function<void(const Version&)>& visit);

}  // namespace huvm
