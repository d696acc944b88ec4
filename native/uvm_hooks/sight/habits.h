#pragma once

#include <bit>
#include <cstdint>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "arena/launch.h"

namespace huvm {

/// What has been learnt of the buffers that a kernel is given at one site.
class Habit {
 public:
  enum class Kind : std::uint8_t {
    unseen,
    /// They held no addresses.
    direct,
    /// One held some, which may have been a former occupant's.
    suspected,
    /// One held some that were written since its allocation. This is for good.
    indirect,
  };

  [[nodiscard]] Kind kind() const { return kind_; }

  /// `isTracked` means that the buffer can hold nothing from before its allocation.
  void learn(bool heldAddresses, bool isTracked) {
    // A real table may be empty for a while.
    constexpr std::uint8_t kMostEmptyScans = 64;
    if (kind_ == Kind::indirect) return;
    if (heldAddresses) {
      kind_ = isTracked ? Kind::indirect : Kind::suspected;
      emptyScans_ = 0;
    } else if (kind_ != Kind::suspected || isTracked || ++emptyScans_ > kMostEmptyScans) {
      kind_ = Kind::direct;
    }
  }

  /// A table that the kernel wrote to has been found. So its next few launches are taken to write tables too.
  void blame() { blamedLaunches_ = 16; }
  /// Whether this launch is one of those.
  bool takeBlame() { return blamedLaunches_ > 0 && blamedLaunches_-- > 0; }

 private:
  Kind kind_ = Kind::unseen;
  std::uint8_t emptyScans_ = 0;
  std::uint8_t blamedLaunches_ = 0;
};

/// All that has been learnt of the job's code.
class Habits {
 public:
  Habit& at(Site site) { return bySite_[site]; }

  /// How many launches of this code have been counted.
  [[nodiscard]] std::uint64_t launchesOf(std::uint32_t code) const {
    return code < launches_.size() ? launches_[code] : 0;
  }
  void countLaunch(std::uint32_t code) {
    if (code >= launches_.size()) launches_.resize(code + 1);
    ++launches_[code];
  }
  /// A table may be empty at first, so launches 1, 4, 16 and so on are scanned in full, and then every 16,384th.
  [[nodiscard]] bool isScanDue(std::uint32_t code) const {
    const std::uint64_t next = launchesOf(code) + 1;
    return next % 16384 == 0 || (std::has_single_bit(next) && std::countr_zero(next) % 2 == 0);
  }

  /// A library makes its tables anew for each call, and in the same size.
  void addTableSize(std::size_t bytes) {
    if (tableSizes_.size() >= 1024) tableSizes_.clear();
    tableSizes_.insert(bytes);
  }
  [[nodiscard]] bool isTableSize(std::size_t bytes) const { return tableSizes_.contains(bytes); }

 private:
  std::unordered_map<Site, Habit> bySite_;
  /// By code.
  std::vector<std::uint64_t> launches_;
  std::unordered_set<std::size_t> tableSizes_;
};

}  // namespace huvm
