#include "intercept/room.h"

#include "base/gate.h"
#include "intercept/process.h"

namespace huvm {
namespace {

bool yield(std::size_t bytes) {
  Lock lock(pagingMutex());
  const std::shared_ptr<Link> link = Process::get().findLink(currentContext());
  const BesideCapture scope;
  return link && !link->arena.suspension.isHeld() && link->arena.limits.yield(bytes, lock);
}

}  // namespace

CUresult withRoom(Call call) {
  CUresult result = call();
  for (std::size_t bytes = 32 * kMiB; result == CUDA_ERROR_OUT_OF_MEMORY && yield(bytes); bytes *= 2) result = call();
  return result;
}

CUresult withAllMapped(Call call) {
  if (!Process::get().active) return call();
  Lock lock(pagingMutex());
  const Gate::Pass pass(lock);
  const std::vector<std::shared_ptr<Link>> links = Process::get().links();
  {
    const BesideCapture scope;
    for (const auto& link : links) link->arena.showAll();
  }
  for (const auto& link : links) ++link->arena.pager.lookups;
  lock.unlock();
  const CUresult result = guarded(call);
  lock.lock();
  for (const auto& link : links) --link->arena.pager.lookups;
  return result;
}

}  // namespace huvm
