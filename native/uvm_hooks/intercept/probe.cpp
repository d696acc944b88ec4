#include "intercept/probe.h"

#include "intercept/dispatch.h"
#include "intercept/room.h"

namespace huvm {
namespace {

/// No queue is this long, unless it holds a kernel that spins until a later launch.
constexpr Clock::duration kQueuePatience = 20s;

}  // namespace

bool StreamProbe::pollHeldUp() {
  if (!Holds::exist()) return false;
  return std::ranges::any_of(Process::get().contexts(), [&](const auto& context) {
    context->arena().releaseHolds();
    return context->arena().holdsUp(stream_);
  });
}

void StreamProbe::awaitHolds() {
  for (const auto& context : std::vector(Process::get().contexts())) context->arena().awaitHolds(lock_);
}

bool StreamProbe::outlastHolds() { return !pollHeldUp() || (awaitHolds(), !pollHeldUp()); }

bool StreamProbe::canGuard(CUcontext context) const {
  return context == stream_.context() && Scanner::find(context) != nullptr;
}

void StreamProbe::guard(Buffer& table, const std::vector<Extent>& known, const std::string& name) {
  const Scanner& scanner = *Scanner::find(stream_.context());
  const ScanArguments arguments = scanner.argumentsForGuard(table.extent, known, name);
  const auto enqueue = [&] { return scanner.scan(stream_.handle(), arguments); };
  // A stream that is held up may have a full queue, and nothing may be made to wait for it.
  if (pollHeldUp()) return check(callUnlocked(lock_, enqueue));
  check(enqueue());
  if (!table.guards) table.guards = std::make_unique<Fences>();
  table.guards->add(stream_.advance());
}

/// Null while any stream is held up, since loading a module may wait for all of the context's work.
Scanner* StreamProbe::openScanner() {
  if (Scanner* scanner = Scanner::find(stream_.context())) return scanner;
  awaitHolds();
  if (Holds::exist()) return nullptr;
  const auto open = [&] {
    Lock lock(pagingMutex());
    return resultOf([&] { return Scanner::open(stream_.context(), lock), CUDA_SUCCESS; });
  };
  check(callUnlocked(lock_, [&] { return withRoom(Call(open)); }));
  return Scanner::find(stream_.context());
}

bool StreamProbe::catchUp() {
  // The job may have enqueued what the hook does not count, such as a wait for an event.
  const Fences work(stream_.advance());
  const Time deadline = Clock::now() + kQueuePatience;
  while (!work.awaitFor(kQueuePatience, lock_)) {
    const BesideCapture scope;
    const CUresult result = driver().streamQuery(stream_.handle());
    if (result != CUDA_ERROR_NOT_READY) check(result);
    if (Clock::now() > deadline) return false;
  }
  return true;
}

/// The padding in a kernel's arguments may hold an old address of any device's memory.
bool StreamProbe::canRead(const Arena& arena) const {
  int possible = arena.card().device == stream_.device() ? 1 : 0;
  if (possible == 0) driver().deviceCanAccessPeer(&possible, stream_.device(), arena.card().device);
  return possible != 0;
}

std::optional<Findings> StreamProbe::scan(Extent table, const std::vector<Extent>& known) {
  // Releasing the lock lets another thread free the table, and then it may be unmapped.
  const auto idOfTable = [&]() -> std::uint64_t {
    const auto [arena, allocation] = Process::get().find(table.address);
    const bool isWhole = allocation != nullptr && table.address + table.bytes <= allocation->end();
    return isWhole && canRead(*arena) ? allocation->id : 0;
  };
  const std::uint64_t id = idOfTable();
  if (id == 0 || table.bytes < sizeof(CUdeviceptr)) return Findings{};
  Scanner* scanner = openScanner();
  if (scanner == nullptr) return std::nullopt;
  ScanReport& report = scanner->borrowReport(lock_);
  Launch launch;
  launch.stream = &stream_;
  launch.pointers.push_back({table.address, kNoSite, false});
  launch.isOwn = true;
  stream_.markLegacy();
  check(Dispatch(launch, lock_).run([&] {
    if (idOfTable() != id) return CUDA_SUCCESS;
    const ScanArguments arguments = Scanner::argumentsFor(table, known, report);
    const auto enqueue = [&] { return scanner->scan(stream_.handle(), arguments); };
    const Unlocked unlocked(lock_);
    return withRoom(Call(enqueue));
  }));
  return catchUp() ? std::optional(scanner->giveBack(report)) : std::nullopt;
}

}  // namespace huvm
