#include "transfer/donor.h"

#include <algorithm>
#include <vector>

#include "base/config.h"
#include "base/driver.h"
#include "base/log.h"
#include "base/sizes.h"

namespace huvm {
namespace {

Accessors bothOf(CUdevice card, CUdevice donor) { return card == donor ? Accessors{card} : Accessors{card, donor}; }

Chunk::Source sourceOn(CUdevice device, Ledger& ledger) {
  return {{CU_MEM_LOCATION_TYPE_DEVICE, device}, ledger, Account::donorStores};
}

}  // namespace

void Lanes::destroy() {
  if (out != nullptr) out->destroyLane();
  if (in != nullptr) in->destroyLane();
  *this = {};
}

Donor::Donor(const Card& card, DonorOffer offer, Ledger& ledger, Stopwatch& stopwatch)
    : store(sourceOn(offer.device, ledger), 4 * card.frameBytes, bothOf(card.device, offer.device)),
      card_(card),
      offer_(std::move(offer)),
      ledger_(ledger),
      stopwatch_(stopwatch) {}

bool Donor::hasRoom(std::size_t bytes) const {
  return leaseBytes() >= std::max(bytes, store.bytes()) && store.hasRoom(bytes, leaseBytes_);
}

bool Donor::makeRoom(std::size_t bytes) {
  if (!hasRoom(bytes)) return false;
  try {
    if (context_ == nullptr) open();
    if (failed_) return false;
    const std::size_t growth = store.growthFor(bytes, leaseBytes_);
    if (growth > 0 && !hasRoomOn(context_, growth)) throw DriverError{CUDA_ERROR_OUT_OF_MEMORY};
    return store.makeRoom(bytes, leaseBytes_);
  } catch (const DriverError& error) {
    if (error.code == CUDA_ERROR_OUT_OF_MEMORY) {
      // Another job got there first. The next lease will say whether there is room again.
      leaseBytes_ = store.bytes();
    } else {
      say("dropping donor %s: a call failed there with CUDA error %d", offer_.uuid.c_str(), error.code);
      failed_ = true;
    }
    closeIfUnused();
    return false;
  }
}

void Donor::tidy() {
  store.shrinkTo(leaseBytes());
  if (leaseBytes() == 0) closeIfUnused();
}

bool Donor::leave() {
  if (!pollQuiet()) return false;
  close();
  tidy();
  return true;
}

bool Donor::checkLost() {
  if (lost_) return false;
  for (Stream* lane : lanes()) {
    // What is known to be done by now stays confirmed if the donor is lost later.
    lane->catchUp();
    lost_ = lane->checkLost() || lost_;
  }
  failed_ = failed_ || lost_;
  return lost_;
}

std::vector<Stream*> Donor::lanes() const {
  std::vector<Stream*> open{pcie.out, pcie.in, nvlink.out, nvlink.in};
  std::erase(open, nullptr);
  return open;
}

Fences Donor::copies() const {
  Fences fences;
  for (Stream* lane : lanes()) fences.add(lane->tail());
  return fences;
}

bool Donor::pollQuiet() const { return copies().poll() && std::ranges::none_of(lanes(), &Stream::isAwaited); }

void Donor::open() {
  CUcontext context = card_.context;
  if (offer_.loopbackBytes == 0) check(driver().primaryCtxRetain(&context, offer_.device));
  context_ = context;
  const bool remote = context_ != card_.context;
  nvlink = config().writeThrough ? Lanes::open(context_, remote) : Lanes::open(card_.context);
  pcie = Lanes::open(context_, remote);
  if (survivesRoundTrip()) return;
  say("dropping donor %s: a pattern came back from it changed", offer_.uuid.c_str());
  failed_ = true;
}

/// Peer copies can be silently wrong, as behind a misconfigured IOMMU. This waits only for its own copies.
bool Donor::survivesRoundTrip() {
  const auto near =
      Chunk::create(sourceOn(card_.device, ledger_), kPageBytes, bothOf(card_.device, nvlink.out->device()));
  const auto far = Chunk::create(sourceOn(offer_.device, ledger_), kPageBytes, bothOf(card_.device, offer_.device));
  if (!near || !far) throw DriverError{CUDA_ERROR_OUT_OF_MEMORY};
  constexpr std::size_t kBytes = kPageBytes / 2;
  std::vector<std::uint64_t> sent(kBytes / sizeof(std::uint64_t));
  std::vector<std::uint64_t> received(sent.size());
  for (std::size_t at = 0; at < sent.size(); ++at) sent[at] = (at + 1) * 0x9e3779b97f4a7c15;
  const CUdeviceptr route[] = {reinterpret_cast<CUdeviceptr>(sent.data()), near->extent().address,
                               far->extent().address, near->extent().address + kBytes,
                               reinterpret_cast<CUdeviceptr>(received.data())};
  const InContext scope(nvlink.out->context());
  const BesideCapture relaxed;
  CUresult result = CUDA_SUCCESS;
  for (std::size_t leg = 1; leg < std::size(route) && result == CUDA_SUCCESS; ++leg) {
    result = driver().memcpyAsync(route[leg], route[leg - 1], kBytes, nvlink.out->handle());
  }
  check(driver().streamSynchronize(nvlink.out->handle()));
  check(result);
  return sent == received;
}

void Donor::closeIfUnused() {
  if (store.heldBytes() == 0 && pollQuiet()) close();
}

void Donor::close() {
  if (context_ == nullptr) return;
  checkLost();
  nvlink.destroy();
  pcie.destroy();
  if (offer_.loopbackBytes == 0) {
    stopwatch_.forget(context_);
    driver().primaryCtxRelease(offer_.device);
  }
  context_ = nullptr;
}

}  // namespace huvm
