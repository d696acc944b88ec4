#include "tenant/reporter.h"

#include <cmath>

#include "base/config.h"
#include "base/driver.h"
#include "base/host.h"
#include "base/log.h"

namespace huvm {
namespace {

bool pollWorking() {
  try {
    return !Stream::pollJobWork();
  } catch (const DriverError&) {
    return false;
  }
}

}  // namespace

void Reporter::greet(Socket& socket) {
  const Card& card = arena_.card();
  Writer hello;
  hello.number(kProtocolVersion).text(config().job).text(commandLine()).text(card.uuid).text(config().policy);
  hello.number(std::lround(config().weight * 1000), card.frameBytes, config().gpuMemory.value_or(0));
  hello.number(card.initialHostLimit, config().hostMemory.has_value(), card.donors.size());
  for (const DonorOffer& donor : card.donors) hello.text(donor.uuid).number(donor.loopbackBytes);
  hello.number(config().inPlace, config().check);
  socket.send(Message::hello, hello.bytes);
  const Lock lock(pagingMutex());
  socket.send(Message::stats, encode(steward_.status()));
}

void Reporter::report(bool withStats) {
  const Time now = Clock::now();
  Lock lock(pagingMutex());
  const std::string records = steward_.takeRecords();
  const bool starting = !streaming_ && daemon_.isOpen() && steward_.hasEvicted();
  const std::string snapshot = starting ? steward_.snapshot() : "";
  const Status status = steward_.status();
  const Holdings holdings{status.state, status.peakBytes, status.cardBytes, status.hostBytes,
                          arena_.ledger()[Account::donorStores]};
  const bool changed = std::exchange(reported_, holdings) != holdings;
  if (changed || arena_.calls() != callsAtStats_) activeAt_ = now;
  const bool isDue = withStats || now >= nextStats_ || changed || starting || !records.empty();
  const std::string stats = isDue ? encode(status) : "";
  const bool wasStreaming = std::exchange(streaming_, streaming_ || starting);
  steward_.setRecording(streaming_ || recorder_.isOpen(),
                        (streaming_ && timing_) || (recorder_.isOpen() && config().recorderTimed));
  lock.unlock();

  if (starting) daemon_.send(Message::records, snapshot);
  if (!records.empty()) {
    if (wasStreaming) daemon_.send(Message::records, records);
    recorder_.send(Message::records, records);
  }
  if (isDue) {
    nextStats_ = now + 250ms;
    daemon_.send(Message::stats, stats);
    recorder_.send(Message::stats, stats);
  }
  if (!recorder_.flush(now + Socket::kPatience)) {
    say("the recording ends here: the recorder has stopped reading");
    recorder_.close();
  }
}

std::string Reporter::encode(const Status& status) {
  std::vector<std::size_t> held;
  std::vector<std::size_t> failed;
  for (const Status::Donor& donor : status.donors) {
    if (donor.failed) failed.push_back(held.size());
    held.push_back(donor.heldBytes);
  }
  const bool hasCalled = std::exchange(callsAtStats_, arena_.calls()) != arena_.calls();
  const Counters& counters = status.counters;
  Writer writer;
  const auto write = [&](const Traffic& bytes) {
    writer.number(bytes.toPeer, bytes.fromPeer, bytes.toHost, bytes.fromHost);
  };
  writer.number(status.state, hasCalled || (!steward_.hasEnded() && pollWorking()));
  writer.number(status.budgetBytes, status.hostLimitBytes, status.frames, status.liveBytes, status.peakBytes);
  writer.number(status.cardBytes, status.hostBytes).list(held).list(failed);
  writer.number(counters.launches, counters.faults, counters.prefetches, counters.stallNs, counters.mappingCalls);
  write(counters);
  writer.number(status.donors.size());
  for (const Status::Donor& donor : status.donors) write(donor.traffic);
  writer.number(status.planId, counters.remadeBytes, counters.reruns, counters.remakeNs);
  writer.number(counters.timedNs, counters.inPlaceNs, counters.overheadNs, counters.inPlaceLaunchBytes,
                counters.inPlaceBlockBytes);
  writer.number(arena_.ledger()[Account::fixedOnHost], counters.tensorsCut);
  return std::move(writer.bytes);
}

}  // namespace huvm
