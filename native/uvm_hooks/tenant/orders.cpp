#include "tenant/orders.h"

#include "base/config.h"
#include "base/driver.h"
#include "base/log.h"

namespace huvm {

void Orders::apply(Message type, Reader& reader) {
  if (type == Message::leases) {
    leasesEnd_ = Clock::now() + std::chrono::milliseconds(reader.below(std::uint64_t{1} << 32));
    suspensionEnd_ = Time::max();
    std::vector<Leases::Lease> leases(reader.count());
    for (Leases::Lease& lease : leases) lease = {reader.number(), reader.number() != 0};
    steer([&] { steward_.setLeases(leases); });
  } else if (type == Message::plan) {
    auto follower = std::make_unique<Follower>(Plan::decode(reader, card_));
    steer([&] { steward_.offerPlan(std::move(follower)); });
  } else if (type == Message::limits) {
    const std::size_t budgetBytes = reader.number();
    const std::size_t fairBytes = reader.number();
    const std::size_t hostLimitBytes = reader.number();
    // In lockstep the thread that would be held is the one that would let it go.
    const bool suspended = reader.number() != 0 && !config().lockstep;
    steer([&] {
      steward_.setSuspended(suspended);
      steward_.setLimits(budgetBytes, fairBytes, hostLimitBytes);
    });
  } else if (type == Message::verdict) {
    std::string verdict(reader.text());
    summary_.takeVerdict(std::move(verdict), reader.number() != 0);
  } else if (type == Message::refusal) {
    throw ProtocolError{std::string(reader.text())};
  } else if (type == Message::timing) {
    reporter_.setTiming(reader.number() != 0);
  } else if (type != Message::synced) {
    throw ProtocolError{"it sent a message of an unknown type"};
  }
}

void Orders::expire(Time now) {
  if (now > leasesEnd_) {
    leasesEnd_ = Time::max();
    suspensionEnd_ = now + Socket::kPatience;
    steer([&] { steward_.liftLimits(), steward_.setLeases({}); });
  }
  if (now > suspensionEnd_) steer([&] { steward_.setSuspended(false); });
}

void Orders::steer(const std::function<void()>& change) {
  const Lock lock(pagingMutex());
  if (steward_.hasEnded()) return;
  try {
    change();
  } catch (const DriverError& error) {
    say("cannot give memory back yet: CUDA error %d", error.code);
  }
  if (kAudited) steward_.audit();
}

}  // namespace huvm
