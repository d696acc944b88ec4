#include "intercept/process.h"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/config.h"
#include "base/log.h"
#include "intercept/devices.h"
#include "intercept/libraries.h"

namespace huvm {
namespace {

bool isDefault(CUstream handle) { return reinterpret_cast<std::uintptr_t>(handle) <= CU_STREAM_PER_THREAD; }

bool isPerThread(CUstream handle) { return reinterpret_cast<std::uintptr_t>(handle) == CU_STREAM_PER_THREAD; }

CUcontext contextOfLink(const std::shared_ptr<Link>& link) { return link->arena.card.context; }

void summarize(const Arena& arena) {
  const Counters& moved = arena.journal.counters;
  if (config().quiet || !arena.pager.pressured()) return;
  say("peak %s on a budget of %s; evicted %s to peers and %s to the host; %llu faults",
      formatSize(arena.peakBytes).c_str(), formatSize(arena.budgetBytes()).c_str(), formatSize(moved.toPeer).c_str(),
      formatSize(moved.toHost).c_str(), static_cast<unsigned long long>(moved.faults));
}

void mentionAllocator() {
  if (config().quiet || !config().choseAllocator || !hasPyTorch()) return;
  say("PyTorch runs with its stream-ordered allocator (for MemPool, memory snapshots or mode=\"reduce-overhead\", use "
      "--allocator keep)");
}

}  // namespace

CUcontext contextOf(CUstream handle) {
  CUcontext context = nullptr;
  check(isDefault(handle) ? driver().ctxGetCurrent(&context) : driver().streamGetCtx(handle, &context));
  if (context == nullptr) throw DriverError{CUDA_ERROR_INVALID_CONTEXT};
  return context;
}

StreamKey keyOf(CUstream handle) {
  return {handle, isDefault(handle) ? currentContext() : nullptr, isPerThread(handle) ? pthread_self() : 0};
}

bool isOurs(CUdeviceptr address) {
  const Extent space = addressSpace();
  return Process::get().active && address - space.address < space.bytes;
}

Process& Process::get() {
  static Process& process = *new Process;
  return process;
}

std::shared_ptr<Link> Process::linkFor(CUcontext context) {
  const auto existing = [&] {
    const Lock lock(pagingMutex());
    return findLink(context);
  };
  if (auto link = existing()) return link;
  const std::lock_guard opening(opening_);
  if (auto link = existing()) return link;

  Card card = Card::inspect(context, visibleDevices());
  Lock lock(pagingMutex());
  auto link = std::make_shared<Link>(std::move(card));
  lock.unlock();
  link->start();
  lock.lock();
  links_.push_back(link);
  if (active.exchange(true)) return link;
  lock.unlock();
  mentionAllocator();
  // Registered after the CUDA runtime's own handler, so it runs while the driver still works.
  std::atexit([] { get().onExit(); });
  pthread_atfork(nullptr, nullptr, [] {
    get().forked = true;
    for (const auto& inherited : get().links_) inherited->disown();
  });
  return link;
}

std::shared_ptr<Link> Process::findLink(CUcontext context) const {
  const auto found = std::ranges::find(links_, context, contextOfLink);
  return found != links_.end() ? *found : nullptr;
}

void Process::onExit() {
  if (forked) return;
  Lock lock(pagingMutex());
  const std::vector<std::shared_ptr<Link>> links = links_;
  for (const auto& link : links) summarize(link->arena);
  lock.unlock();
  for (const auto& link : links) link->stop();
  exiting = true;
}

void Process::leaveDonor(CUdevice device, bool resets) {
  Lock lock(pagingMutex());
  const std::vector<std::shared_ptr<Link>> links = links_;
  if (!resets && std::ranges::none_of(links, [&](const auto& link) { return link->arena.card.device == device; }))
    return;
  for (const auto& link : links) {
    // The copies may wait for work that waits for another thread's launch.
    while (!link->ended && !link->arena.leases.leave(device)) {
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::microseconds(100));
      lock.lock();
    }
  }
}

CUresult Process::endContext(const std::function<CUresult()>& call, CUcontext context,
                             const std::function<bool()>& hasEnded) {
  if (context == nullptr) return call();
  // Held across the call, so that no link's thread touches an event that is being destroyed.
  Lock lock(pagingMutex());
  const CUresult result = call();
  if (result != CUDA_SUCCESS || !hasEnded()) return result;
  tables.forget(context);
  Stream::forget(context);
  std::erase_if(streams_, [](const auto& entry) { return entry.second->context() == nullptr; });
  const auto found = std::ranges::find(links_, context, contextOfLink);
  if (found == links_.end()) return result;

  std::shared_ptr<Link> link = *found;
  links_.erase(found);
  link->ended = true;
  if (exiting) {
    // The kernel frees it all sooner than the driver would.
    static auto& abandoned = *new std::vector<std::shared_ptr<Link>>;
    abandoned.push_back(link);
    return result;
  }
  summarize(link->arena);
  lock.unlock();
  link->stop();
  lock.lock();
  link.reset();
  return result;
}

Process::Found Process::find(CUdeviceptr address) const {
  for (const auto& link : links_) {
    if (const Allocation* allocation = link->arena.find(address)) return {&link->arena, allocation};
  }
  return {};
}

void Process::free(Found found, Stream* stream) {
  tables.write(found.allocation->extent, {});
  found.arena->free(*found.allocation, stream);
}

Stream& Process::stream(CUstream handle) {
  // A new thread may have the id of one that has ended, whose stream is another and may still be running.
  static thread_local bool known = false;
  if (isPerThread(handle) && !std::exchange(known, true)) {
    std::erase_if(streams_, [](const auto& entry) {
      return std::get<pthread_t>(entry.first) == pthread_self() && (entry.second->close(), true);
    });
  }
  const StreamKey key = keyOf(handle);
  const auto found = streams_.find(key);
  if (found != streams_.end()) return *found->second;
  return *streams_.emplace(key, &Stream::open(contextOf(handle), handle)).first->second;
}

void Process::closeStream(CUstream handle) {
  const auto found = streams_.find({handle, nullptr, 0});
  if (found == streams_.end()) return;
  found->second->close();
  streams_.erase(found);
}

bool Process::isCapturing(CUstream handle) const {
  int status = 0;
  return hasCaptured && driver().streamIsCapturing(handle, &status) == CUDA_SUCCESS && status != 0;
}

}  // namespace huvm
