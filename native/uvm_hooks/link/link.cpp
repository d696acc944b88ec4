#include "link/link.h"

#include <pthread.h>

#include <cmath>
#include <csignal>

#include "base/config.h"
#include "base/driver.h"
#include "base/host.h"
#include "base/log.h"
#include "base/sizes.h"

namespace huvm {
namespace {

using namespace std::chrono_literals;

constexpr auto kPatience = 60s;

/// The job's signals must go to the job's threads.
template <typename Body>
std::thread startThread(Body body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread(std::move(body));
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

}  // namespace

void Link::start() {
  const std::lock_guard talking(talking_);
  greet(recorder_, config().recorder);
  if (!recorder_.isOpen() && !config().recorder.empty()) {
    say("not recording: nobody listens at %s", config().recorder.c_str());
  }
  greet(daemon_, config().socket);
  listen(Message::leases, Clock::now() + (config().lockstep ? kPatience : 1s));
  report(true);
  if (config().lockstep) return;
  thread_ = startThread([this] {
    pthread_setname_np(pthread_self(), "huvm");
    const BesideCapture relaxed;
    for (; !stopped_; exchange()) std::this_thread::sleep_for(pause());
  });
}

/// A server may have hundreds of idle jobs, whose threads should not keep its cores awake.
Clock::duration Link::pause() {
  const std::lock_guard talking(talking_);
  if (hurried_) return 1ms;
  return Clock::now() < activeAt_ + 1s ? 10ms : 50ms;
}

void Link::stop() {
  if (stopped_.exchange(true)) return;
  if (thread_.joinable()) thread_.join();
  const std::lock_guard talking(talking_);
  report(true);
  daemon_.flush();
  daemon_.close();
  recorder_.hangUp(Clock::now() + kPatience);
  const Lock lock(pagingMutex());
  arena.journal.on = arena.stopwatch.on = false;
  arena.suspension.abandon();
}

void Link::disown() {
  daemon_.close();
  recorder_.close();
}

bool Link::needsExchange() {
  // A recording must be whole, so a job that outruns its recorder is held back.
  const bool due = config().lockstep ? arena.calls >= callsAtExchange_ + config().lockstepCalls
                                     : !config().recorder.empty() && arena.journal.writer.bytes.size() > 4 * kMiB;
  if (due) callsAtExchange_ = arena.calls;
  return due;
}

void Link::exchange() {
  const std::lock_guard talking(talking_);
  if (stopped_) return;
  const Clock::time_point now = Clock::now();
  if (!daemon_.isOpen()) {
    streaming_ = false;
    timing_ = true;
    if (now >= nextConnect_) {
      nextConnect_ = now + 500ms;
      greet(daemon_, config().socket);
    }
  }
  report(config().lockstep || now >= nextStats_);
  if (config().lockstep) daemon_.send(Message::sync);
  listen(Message::synced, config().lockstep ? now + kPatience : now);
  config().lockstep ? finishDraining() : goOnAlone(now);
}

/// In lockstep no thread comes back a moment later, and a donor would wait a whole step more for its memory.
void Link::finishDraining() {
  Lock lock(pagingMutex());
  Fences copies;
  for (const Donor& donor : arena.tiers.donors()) {
    if (donor.store.heldBytes() > donor.leaseBytes()) copies.add(donor.copies());
  }
  if (ended || copies.knownPassed()) return;
  copies.await(lock);
  lock.unlock();
  report(true);
}

/// What a daemon has granted or taken lasts only while it is heard from.
void Link::goOnAlone(Clock::time_point now) {
  if (now > leasesEnd_) {
    leasesEnd_ = Clock::time_point::max();
    suspensionEnd_ = now + kPatience;
    steer([&] { arena.limits.lift(), arena.leases.set({}); });
  }
  if (now > suspensionEnd_) steer([&] { arena.suspension.wanted = false; });
}

void Link::greet(Socket& socket, const std::string& path) {
  try {
    if (!socket.connect(path)) return;
  } catch (const ProtocolError& error) {
    return giveUp(error);
  }
  const Card& card = arena.card;
  Writer hello;
  hello.number(kProtocolVersion).text(config().job).text(commandLine()).text(card.uuid).text(config().policy);
  hello.number(std::lround(config().weight * 1000), card.frameBytes, config().gpuMemory.value_or(0));
  hello.number(arena.limits.ownHostLimit(), config().hostMemory.has_value(), card.donors.size());
  for (const DonorOffer& donor : card.donors) hello.text(donor.uuid).number(donor.loopbackBytes);
  socket.send(Message::hello, hello.bytes);
  const Lock lock(pagingMutex());
  socket.send(Message::stats, stats());
}

void Link::report(bool withStats) {
  Lock lock(pagingMutex());
  hurried_ = false;
  try {
    hurried_ = !ended && arena.tidy();
  } catch (const DriverError&) {  // NOLINT(bugprone-empty-catch): the job gets the same error from its next call
  }
  const std::string records = std::exchange(arena.journal.writer.bytes, {});
  const bool starting = !streaming_ && daemon_.isOpen() && arena.pager.pressured();
  const std::string snapshot = starting ? arena.snapshot() : "";
  const Holdings now = holdings();
  const bool changed = std::exchange(reported_, now) != now;
  if (changed || arena.calls != callsAtStats_) activeAt_ = Clock::now();
  withStats = withStats || changed;
  const std::string counts = withStats || starting || !records.empty() ? stats() : "";
  const bool wasStreaming = std::exchange(streaming_, streaming_ || starting);
  arena.journal.on = streaming_ || recorder_.isOpen();
  arena.stopwatch.on = (streaming_ && timing_) || (recorder_.isOpen() && config().recorderTimed);
  lock.unlock();

  if (starting) daemon_.send(Message::records, snapshot);
  if (!records.empty()) {
    if (wasStreaming) daemon_.send(Message::records, records);
    recorder_.send(Message::records, records);
  }
  if (!counts.empty()) {
    nextStats_ = Clock::now() + 250ms;
    daemon_.send(Message::stats, counts);
    recorder_.send(Message::stats, counts);
  }
  if (!recorder_.flush(Clock::now() + kPatience)) {
    say("the recording ends here: the recorder has stopped reading");
    recorder_.close();
  }
}

Link::Holdings Link::holdings() {
  std::size_t borrowed = 0;
  for (const Donor& donor : arena.tiers.donors()) borrowed += donor.store.heldBytes();
  return {arena.suspension.state(), arena.peakBytes, arena.cardBytes(), arena.tiers.hostBytes(), borrowed};
}

std::string Link::stats() {
  const Frames& frames = arena.pager.frames;
  const Counters& counters = arena.journal.counters;
  std::vector<std::size_t> held;
  std::vector<std::size_t> failed;
  for (const Donor& donor : arena.tiers.donors()) {
    if (donor.failed()) failed.push_back(held.size());
    held.push_back(donor.store.heldBytes());
  }
  Writer writer;
  const auto isWorking = [&] {
    try {
      return !ended && Stream::isJobWorking();
    } catch (const DriverError&) {
      return false;
    }
  };
  const bool busy = std::exchange(callsAtStats_, arena.calls) != arena.calls || isWorking();
  writer.number(arena.suspension.state(), busy, arena.budgetBytes(), arena.card.hostLimitBytes);
  writer.number(excess(frames.limit(), frames.reserved()), arena.liveBytes, arena.peakBytes);
  writer.number(arena.cardBytes(), arena.tiers.hostBytes()).list(held).list(failed);
  writer.number(counters.launches, counters.faults, counters.prefetches, counters.stallNs, counters.mappingCalls);
  const auto write = [&](const Traffic& bytes) {
    writer.number(bytes.toPeer, bytes.fromPeer, bytes.toHost, bytes.fromHost);
  };
  write(counters);
  writer.number(held.size());
  for (const Donor& donor : arena.tiers.donors()) write(donor.traffic);
  writer.number(arena.guide.planId());
  return std::move(writer.bytes);
}

/// Sends what is queued, and acts on the daemon's messages until one of type `until` has come or the time is up.
void Link::listen(Message until, Clock::time_point deadline) {
  daemon_.flush(deadline);
  try {
    while (const std::optional<std::string> body = daemon_.receive(deadline)) {
      Reader reader(*body);
      const auto type = static_cast<Message>(reader.below(256));
      apply(type, reader);
      if (type == until) return;
    }
  } catch (const ProtocolError& error) {
    giveUp(error);
  }
}

void Link::giveUp(const ProtocolError& error) {
  if (std::exchange(complaint_, error.reason) != error.reason)
    say("going on without the daemon: %s", complaint_.c_str());
  daemon_.close();
  nextConnect_ = Clock::now() + 10s;
}

void Link::apply(Message type, Reader& reader) {
  if (type == Message::leases) {
    leasesEnd_ = Clock::now() + std::chrono::milliseconds(reader.below(std::uint64_t{1} << 32));
    suspensionEnd_ = Clock::time_point::max();
    std::vector<Leases::Lease> leases(reader.count());
    for (Leases::Lease& lease : leases) lease = {reader.number(), reader.number() != 0};
    steer([&] { arena.leases.set(arena.suspension.isFrozen() ? decltype(leases)() : leases); });
  } else if (type == Message::plan) {
    auto follower = std::make_unique<Follower>(Plan::decode(reader, arena.card));
    const Lock lock(pagingMutex());
    if (!config().inPlace && !config().check) arena.guide.offer(std::move(follower));
  } else if (type == Message::limits) {
    const std::size_t budgetBytes = reader.number();
    const std::size_t fairBytes = reader.number();
    const std::size_t hostLimitBytes = reader.number();
    // In lockstep the thread that would be held is the one that would let it go.
    const bool suspended = reader.number() != 0 && !config().lockstep;
    hurried_ = true;
    steer([&] {
      arena.suspension.wanted = suspended;
      arena.limits.want(budgetBytes, fairBytes, hostLimitBytes);
    });
  } else if (type == Message::refusal) {
    throw ProtocolError{std::string(reader.text())};
  } else if (type == Message::timing) {
    timing_ = reader.number() != 0;
  } else if (type != Message::synced) {
    throw ProtocolError{"it sent a message of an unknown type"};
  }
}

void Link::steer(const std::function<void()>& change) {
  const Lock lock(pagingMutex());
  try {
    if (!ended) change();
  } catch (const DriverError& error) {
    say("cannot give memory back yet: CUDA error %d", error.code);
  }
}

}  // namespace huvm
