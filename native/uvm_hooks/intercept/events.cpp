#include "intercept/events.h"

#include <algorithm>
#include <map>

#include "intercept/process.h"

namespace huvm {
namespace {

/// The work that each such event comes after. Guarded by the paging mutex.
std::map<CUevent, Fence>& heldEvents() {
  static auto& events = *new std::map<CUevent, Fence>;
  return events;
}

bool isOfInterest(CUstream stream) { return Holds::exist() && !Process::get().isCapturing(stream); }

}  // namespace

CUresult recordEvent(Call call, CUevent event, CUstream stream) {
  check(call());
  if (!isOfInterest(stream)) return CUDA_SUCCESS;
  const Lock lock(pagingMutex());
  std::erase_if(heldEvents(), [&](const auto& entry) { return entry.first == event || Fences(entry.second).passed(); });
  Stream& recording = Process::get().stream(stream);
  const auto holdsUp = [&](const auto& link) { return link->arena.holds.holdsUp(&recording); };
  if (std::ranges::any_of(Process::get().links(), holdsUp)) heldEvents().emplace(event, recording.tail());
  return CUDA_SUCCESS;
}

CUresult waitForEvent(Call call, CUevent event, CUstream stream) {
  if (!isOfInterest(stream)) return call();
  const Lock lock(pagingMutex());
  const auto found = heldEvents().find(event);
  if (found == heldEvents().end() || Fences(found->second).passed()) return call();
  Stream& waiting = Process::get().stream(stream);
  waiting.markLegacy();
  waiting.mark();
  check(call());
  waiting.advance();
  for (const auto& link : Process::get().links()) link->arena.holds.open(waiting);
  return CUDA_SUCCESS;
}

}  // namespace huvm
