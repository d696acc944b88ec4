#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <vector>

#include "transfer/donor.h"

namespace huvm {

/// A copy of a piece off the card, or none.
struct Backing {
  Place place = kCard;
  std::vector<Extent> extents;

  explicit operator bool() const { return place != kCard; }
};

/// The peer tier and the host tier, and the copies between them and the card. Every copy waits for `busy`, the fences
/// of all that touches its two ends, and adds its own there.
class Tiers {
 public:
  Tiers(const Card& card, Journal& journal, Stopwatch& stopwatch);
  ~Tiers() { pcie_.destroy(); }

  /// A place with room: `wanted` if it has any, else a donor, else the host.
  std::optional<Place> findRoom(std::size_t bytes, std::optional<Place> wanted = {});
  bool hasRoom(Place place, std::size_t bytes);
  /// For data that has nowhere else to go: this passes the host limit rather than lose it.
  Place forceRoom(std::size_t bytes);

  Backing save(Extent from, Place to, Fences& busy);
  void load(Backing& from, Extent to, Fences& busy);
  /// The first stage of a prefetch, or the second of an eviction: between the host and a donor, over the donor's link.
  void relay(Backing& backing, Place to, Fences& busy);
  void drop(Backing& backing, const Fences& busy);

  /// Pinning is slow, so it happens when the memory is asked for. False if the host cannot give what leases do not
  /// cover.
  bool pinAhead(std::size_t overflowBytes);
  /// Frames that the job uses in place count against the host limit too.
  void setInPlaceBytes(std::size_t bytes);
  /// Passed once no copy to the host is under way. Mapping is twenty times slower until then.
  [[nodiscard]] Fences outboundCopies() const;

  [[nodiscard]] std::size_t hostBytes() const { return host_.heldBytes() + inPlaceBytes_; }
  std::deque<Donor>& donors() { return donors_; }
  /// Releases what is no longer needed and no longer in use.
  void tidy();

 private:
  struct End {
    Place place;
    const std::vector<Extent>& extents;
  };

  Store& storeAt(Place place) { return place == kHost ? host_ : donors_[place - kFirstDonor].store; }
  Lanes& lanesBetweenCardAnd(Place place) { return place == kHost ? pcie_ : donors_[place - kFirstDonor].nvlink; }
  [[nodiscard]] std::size_t hostLimit() const;
  Backing copyToNew(Stream& lane, End from, Place to, Fences& busy);
  void copy(Stream& lane, End from, End to, Fences& busy);

  const Card& card_;
  Journal& journal_;
  Stopwatch& stopwatch_;
  Store host_;
  Lanes pcie_;
  std::deque<Donor> donors_;
  std::size_t nextDonor_ = 0;
  std::size_t inPlaceBytes_ = 0;
  bool warned_ = false;
};

}  // namespace huvm
