#include "transfer/tiers.h"

#include <algorithm>

#include "base/config.h"
#include "base/driver.h"
#include "base/host.h"
#include "base/log.h"
#include "base/sizes.h"

namespace huvm {
namespace {

std::size_t totalBytes(const std::vector<Extent>& extents) {
  std::size_t bytes = 0;
  for (const Extent extent : extents) bytes += extent.bytes;
  return bytes;
}

}  // namespace

Tiers::Tiers(const Card& card, Journal& journal, Stopwatch& stopwatch)
    : card_(card),
      journal_(journal),
      stopwatch_(stopwatch),
      host_(card.host, 8 * card.frameBytes, {card.device}),
      pcie_(Lanes::open(card.context)) {
  for (const DonorOffer& offer : card.donors) donors_.emplace_back(card, offer, stopwatch);
}

std::size_t Tiers::hostLimit() const { return excess(card_.hostLimitBytes, inPlaceBytes_); }

bool Tiers::hasRoom(Place place, std::size_t bytes) {
  return place == kHost ? host_.makeRoom(bytes, hostLimit()) : donors_[place - kFirstDonor].makeRoom(bytes);
}

std::optional<Place> Tiers::findRoom(std::size_t bytes, std::optional<Place> wanted) {
  if (wanted && hasRoom(*wanted, bytes)) return wanted;
  // Staying with one donor until it is full keeps the hook's contexts off the others.
  for (std::size_t tried = 0; tried < donors_.size(); ++tried, nextDonor_ = (nextDonor_ + 1) % donors_.size()) {
    if (donors_[nextDonor_].makeRoom(bytes)) return kFirstDonor + nextDonor_;
  }
  return hasRoom(kHost, bytes) ? std::optional(kHost) : std::nullopt;
}

Place Tiers::forceRoom(std::size_t bytes) {
  const std::size_t needed = host_.bytes() + excess(bytes, host_.extents.spareBytes());
  if (!host_.makeRoom(bytes, std::max(hostLimit(), roundUp(needed, kPageBytes)))) {
    say("the host has no memory left for %s that must leave the card", formatSize(bytes).c_str());
    throw DriverError{CUDA_ERROR_OUT_OF_MEMORY};
  }
  if (hostBytes() > card_.hostLimitBytes && !std::exchange(warned_, true)) {
    say("passing the host limit of %s, since the card holds less than its budget (raise --host-memory)",
        formatSize(card_.hostLimitBytes).c_str());
  }
  return kHost;
}

Backing Tiers::save(Extent from, Place to, Fences& busy) {
  return copyToNew(*lanesBetweenCardAnd(to).out, {kCard, {from}}, to, busy);
}

void Tiers::load(Backing& from, Extent to, Fences& busy) {
  copy(*lanesBetweenCardAnd(from.place).in, {from.place, from.extents}, {kCard, {to}}, busy);
  drop(from, busy);
}

void Tiers::relay(Backing& backing, Place to, Fences& busy) {
  const Donor& donor = donors_[std::max(backing.place, to) - kFirstDonor];
  host_.allow(donor.device());
  Backing moved = copyToNew(to == kHost ? *donor.pcie.out : *donor.pcie.in, {backing.place, backing.extents}, to, busy);
  drop(backing, busy);
  backing = std::move(moved);
}

void Tiers::drop(Backing& backing, const Fences& busy) {
  for (const Extent extent : backing.extents) storeAt(backing.place).extents.give(extent, busy);
  backing = {};
}

Backing Tiers::copyToNew(Stream& lane, End from, Place to, Fences& busy) {
  Extents& spare = storeAt(to).extents;
  Backing backing{to, spare.takeScattered(totalBytes(from.extents))};
  try {
    lane.wait(spare.hazards());
    copy(lane, from, {to, backing.extents}, busy);
  } catch (const DriverError&) {
    drop(backing, busy);
    throw;
  }
  return backing;
}

void Tiers::copy(Stream& lane, End from, End to, Fences& busy) {
  const InContext scope(lane.context());
  lane.wait(busy);
  const CUevent start = stopwatch_.start(lane);
  // First, so that the fence also covers a copy that fails half way.
  busy.add(lane.advance());
  auto source = from.extents.begin();
  std::size_t read = 0;
  for (const Extent target : to.extents) {
    for (std::size_t written = 0; written < target.bytes;) {
      const std::size_t bytes = std::min(target.bytes - written, source->bytes - read);
      check(driver().memcpyAsync(target.address + written, source->address + read, bytes, lane.handle()));
      written += bytes;
      read += bytes;
      if (read == source->bytes) ++source, read = 0;
    }
  }
  const std::size_t bytes = totalBytes(to.extents);
  stopwatch_.stopCopy(start, lane, from.place, to.place, bytes);
  lane.mark();
  journal_.copied(from.place, to.place, bytes);
  const Place far = std::max(from.place, to.place);
  if (far >= kFirstDonor) donors_[far - kFirstDonor].traffic.add(from.place, to.place, bytes);
}

bool Tiers::pinAhead(std::size_t overflowBytes) {
  for (const Donor& donor : donors_) overflowBytes = excess(overflowBytes, donor.leaseBytes());
  const std::size_t wanted = std::min(overflowBytes, hostLimit() / kPageBytes * kPageBytes);
  if (wanted <= host_.bytes()) return true;
  // Other jobs pin too, and the kernel would rather kill one than refuse it.
  if (!config().hostMemory && wanted - host_.bytes() > excess(availableHostBytes(), card_.hostLimitBytes / 8))
    return false;
  return host_.growTo(wanted, hostLimit());
}

void Tiers::setInPlaceBytes(std::size_t bytes) {
  inPlaceBytes_ = bytes;
  host_.shrinkTo(hostLimit());
}

Fences Tiers::outboundCopies() const {
  Fences fences;
  fences.add(pcie_.out->tail());
  for (const Donor& donor : donors_) {
    if (donor.pcie.out != nullptr) fences.add(donor.pcie.out->tail());
  }
  return fences;
}

void Tiers::tidy() {
  host_.shrinkTo(hostLimit());
  for (Donor& donor : donors_) donor.tidy();
}

}  // namespace huvm
