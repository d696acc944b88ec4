#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "transfer/donor.h"

namespace huvm {

/// A copy of a piece off the card, or none.
struct Backing {
  Place place = kCard;
  std::vector<Extent> extents;
  /// For one on a donor: a second copy on the host, if it has one, and the tick at which it came.
  std::vector<Extent> mirror{};
  std::uint64_t since = 0;

  explicit operator bool() const { return place != kCard; }
};

/// Data that the tiers move.
struct Cargo {
  Backing backing{};
  /// All that touches its bytes, wherever they are. Every copy waits for this, and adds its own fence.
  Fences busy{};
  /// Its copies in a donor's context. If that dies they are skipped and what waits for them goes on, so nothing may
  /// compute on the data until they are known to be done.
  Fences doubt{};
};

/// The peer tier and the host tier, and the copies between them and the card.
class Tiers {
 public:
  Tiers(const Card& card, Journal& journal, Stopwatch& stopwatch);
  ~Tiers() { pcie_.destroy(); }

  /// A place with room: `wanted` if it has any, else a donor, else the host.
  std::optional<Place> findRoom(std::size_t bytes, std::optional<Place> wanted = {});
  bool hasRoom(Place place, std::size_t bytes);
  /// For data that has nowhere else to go: this passes the host limit rather than lose it.
  Place forceRoom(std::size_t bytes);

  void save(Cargo& cargo, Extent from, Place to);
  /// This uses the backing up, except that write-through keeps the host's copy while there is a doubt.
  void load(Cargo& cargo, Extent to);
  /// The first stage of a prefetch: from the host to a donor, over the donor's link.
  void stage(Cargo& cargo, Place donor);
  /// Gives what is on a donor a second copy on the host, over the donor's link. The host must have room.
  void mirror(Cargo& cargo);
  /// The second stage of an eviction, which needs no copy if there is a mirror.
  void unstage(Cargo& cargo);
  void drop(Cargo& cargo);

  /// Pinning is slow, so it happens when memory is asked for, even if leases would cover that: a donor that wants its
  /// memory back must not wait for it. False if the host cannot give so much in all.
  bool pin(std::size_t bytes);
  /// Other jobs pin too, and the kernel would rather kill one than refuse it.
  [[nodiscard]] bool hostCanGive(std::size_t bytes) const;
  /// Gives an empty chunk of the host's back, if more than `neededBytes` would be left.
  void unpin(std::size_t neededBytes);
  /// Frames that the job uses in place count against the host limit too.
  void setInPlaceBytes(std::size_t bytes);
  /// So does what the job has mapped itself.
  std::size_t fixedBytes = 0;
  /// Passed once no copy to the host is under way. Mapping is twenty times slower until then.
  [[nodiscard]] Fences outboundCopies() const;
  [[nodiscard]] Fences allCopies() const;
  /// Whether the job's own context has died.
  [[nodiscard]] bool isDead() const { return pcie_.in->isDead(); }

  [[nodiscard]] std::size_t hostBytes() const { return host_.heldBytes() + inPlaceBytes_ + fixedBytes; }
  std::deque<Donor>& donors() { return donors_; }
  Donor& donorAt(Place place) { return donors_[place - kFirstDonor]; }
  /// Releases what is no longer needed and no longer in use. Each call is a tick.
  void tidy();
  [[nodiscard]] std::uint64_t ticks() const { return ticks_; }

 private:
  struct End {
    Place place;
    const std::vector<Extent>& extents;
  };

  Store& storeAt(Place place) { return place == kHost ? host_ : donorAt(place).store; }
  Lanes& lanesBetweenCardAnd(Place place) { return place == kHost ? pcie_ : donorAt(place).nvlink; }
  [[nodiscard]] std::size_t hostLimit() const;
  void giveBack(Place place, std::vector<Extent>& extents, const Fences& busy);
  std::vector<Extent> copyToNew(Stream& lane, End from, Place to, Cargo& cargo);
  void copy(Stream& lane, End from, End to, Cargo& cargo, const Fences& formerUses = {});

  const Card& card_;
  Journal& journal_;
  Stopwatch& stopwatch_;
  Store host_;
  Lanes pcie_;
  std::deque<Donor> donors_;
  std::size_t nextDonor_ = 0;
  std::size_t inPlaceBytes_ = 0;
  std::uint64_t ticks_ = 0;
  bool warned_ = false;
};

}  // namespace huvm
