#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "transfer/donor.h"
#include "transfer/seals.h"

namespace huvm {

/// A copy of a piece off the card, or none.
struct Backing {
  Place place = kCard;
  std::vector<Extent> extents;
  /// For one on a donor: a second copy on the host, if it has one, and when it came.
  std::vector<Extent> mirror{};
  Time since{};

  explicit operator bool() const { return place != kCard; }
};

/// Data that the tiers move.
struct Cargo {
  Backing backing{};
  /// While it has no backing: the one that it had on the host, which is probably still true.
  std::vector<Extent> former{};
  /// Of that, or of a backing that is to become that again. Else 0.
  CUdeviceptr seal = 0;
  /// All that touches its bytes, wherever they are. Every copy waits for this, and adds its own fence.
  Fences busy{};
  /// Its copies in a donor's context. If that dies they are skipped and what waits for them goes on, so nothing may
  /// compute on the data until they are known to be done.
  Fences unconfirmed{};
};

/// The peer tier and the host tier, and the copies between them and the card.
class Tiers {
 public:
  Tiers(const Card& card, Ledger& ledger, Journal& journal, Stopwatch& stopwatch, Seals& seals);
  ~Tiers() { pcie_.destroy(); }

  /// Whether the leases or the host limit leave so much room in some one place.
  [[nodiscard]] bool hasRoom(std::size_t bytes) const;
  /// May pin host memory, or take memory on a donor. False if there is no room to be had in that place.
  bool makeRoom(Place place, std::size_t bytes);
  /// The same in `wanted` if that can be, else on a donor, else on the host.
  std::optional<Place> makeRoomAnywhere(std::size_t bytes, std::optional<Place> wanted = {});
  /// For data that has nowhere else to go: this passes the host limit rather than lose it.
  Place forceRoom(std::size_t bytes);

  /// There must be room, unless it goes to the host and has a former backing.
  void save(Cargo& cargo, Extent from, Place to);
  /// This uses the backing up, except that write-through keeps the host's copy until the copy is confirmed.
  void load(Cargo& cargo, Extent to, bool keeps = false);
  /// For data that is on the card as well. Its backing becomes its former one, or else is released.
  void keep(Cargo& cargo, Extent onCard);
  /// Former backings are only for a job all of whose blocks the host could hold, so that they crowd nothing out.
  [[nodiscard]] bool mayKeep() const { return mayKeep_; }
  /// The first stage of a prefetch: from the host to a donor, over the donor's link.
  void stage(Cargo& cargo, Place donor);
  /// Gives what is on a donor a second copy on the host, over the donor's link. The host must have room.
  void mirror(Cargo& cargo);
  /// The second stage of an eviction, which needs no copy if there is a mirror.
  void unstage(Cargo& cargo);
  void release(Cargo& cargo);

  /// Pinning is slow, so it happens when memory is asked for, even if leases would cover that: a donor that wants its
  /// memory back must not wait for it. False if the host cannot give so much in all.
  bool pin(std::size_t bytes);
  /// Other jobs pin too, and the kernel would rather kill one than refuse it.
  [[nodiscard]] bool hostCanGive(std::size_t bytes) const;
  /// Gives an empty chunk of the host's back, if more than `neededBytes` would be left. False if it gave none.
  bool unpin(std::size_t neededBytes);
  /// Gives empty chunks of the host's back, so that something else of this size fits within the host limit.
  void makeWayOnHost(std::size_t bytes) { host_.shrinkTo(excess(ledger_.hostStoreLimit(), bytes)); }
  /// Passed once no copy to the host is under way. Mapping is twenty times slower until then.
  [[nodiscard]] Fences outboundCopies() const;
  [[nodiscard]] Fences allCopies() const;
  /// Whether the job's own context has died.
  [[nodiscard]] bool isDead() const { return pcie_.in->isDead(); }

  std::deque<Donor>& donors() { return donors_; }
  [[nodiscard]] const std::deque<Donor>& donors() const { return donors_; }
  Donor& donorAt(Place place) { return donors_[place - kFirstDonor]; }
  [[nodiscard]] const Store& hostStore() const { return host_; }
  /// Releases what is no longer needed and no longer in use.
  void tidy(Time now);

 private:
  struct End {
    Place place;
    const std::vector<Extent>& extents;
  };

  Store& storeAt(Place place) { return place == kHost ? host_ : donorAt(place).store; }
  Lanes& lanesBetweenCardAnd(Place place) { return place == kHost ? pcie_ : donorAt(place).nvlink; }
  void unseal(Cargo& cargo);
  /// For work on one of the job's own lanes.
  void enqueue(Stream& lane, Cargo& cargo, const std::function<void()>& work);
  void reconsiderKeeping();
  void giveBack(Place place, std::vector<Extent>& extents, const Fences& busy);
  std::vector<Extent> copyToNew(Stream& lane, End from, Place to, Cargo& cargo);
  void copy(Stream& lane, End from, End to, Cargo& cargo, const Fences& formerUses = {});

  const Card& card_;
  Ledger& ledger_;
  Journal& journal_;
  Stopwatch& stopwatch_;
  Seals& seals_;
  Store host_;
  Lanes pcie_;
  std::deque<Donor> donors_;
  std::size_t nextDonor_ = 0;
  /// As of the last `tidy`.
  Time now_;
  bool mayKeep_ = false;
  /// What that was decided for, and when.
  std::size_t keptFor_ = 0;
  Time keepingDecided_;
  bool warned_ = false;
};

}  // namespace huvm
