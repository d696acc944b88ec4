#pragma once

#include <cstdint>
#include <map>

#include "paging/leases.h"
#include "paging/limits.h"

namespace huvm {

/// Empties a job's card and leases to the host, and later fills them again. Only the frames' memory goes: every table
/// stays as it is, so all data returns to where it was, and the plan still holds.
class Suspension {
 public:
  /// As in src/protocol/messages.ts.
  enum class State : std::uint8_t { running, suspending, suspended, refused };

  Suspension(const Card& card, Tiers& tiers, Pager& pager, Leases& leases, const Limits& limits)
      : card_(card), tiers_(tiers), pager_(pager), leases_(leases), limits_(limits) {}

  bool wanted = false;
  /// Takes a step towards what is wanted, and never waits for the GPU. True if there is more to do.
  bool advance();
  /// When the process or the context has ended or died: lets the job's threads go, to fail if the memory is away.
  void abandon();

  [[nodiscard]] State state() const;
  /// Whether the frames are anything but ready for use.
  [[nodiscard]] bool isFrozen() const { return stage_ >= Stage::saving; }
  [[nodiscard]] bool isHeld() const { return stage_ >= Stage::draining; }

 private:
  enum class Stage : std::uint8_t { running, refused, draining, pinning, saving, away, loading };

  void pin();
  void save();
  void release();
  bool load();
  [[nodiscard]] bool isOnCard(const Piece& piece) const;
  void letGo(Stage next);

  const Card& card_;
  Tiers& tiers_;
  Pager& pager_;
  Leases& leases_;
  const Limits& limits_;
  Stage stage_ = Stage::running;
  /// The frames of small allocations.
  std::map<FrameId, Cargo> stowed_;
  Fences copies_;
  /// The tick until which a resuming job waits for others to leave its card.
  std::uint64_t patience_ = 0;
  bool abandoned_ = false;
};

}  // namespace huvm
