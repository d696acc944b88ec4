#include "intercept/events.h"

#include <algorithm>
#include <map>

#include "intercept/process.h"

namespace huvm {
namespace {

/// For each event that was recorded on a held-up stream, the work that it comes after. Guarded by the paging mutex.
std::map<CUevent, Fence>& heldEvents() {
  static auto& events = *new std::map<CUevent, Fence>;
  return events;
}

bool isOfInterest(CUstream stream) { return Holds::exist() && !Process::get().isCapturing(stream); }

}  // namespace

bool isHeldUp(const Stream& stream) {
  const auto holdsUp = [&](const auto& context) { return context->arena().holdsUp(stream); };
  return std::ranges::any_of(Process::get().contexts(), holdsUp);
}

void inheritHolds(Stream& stream) {
  stream.markLegacy();
  if (!Holds::exist()) return;
  for (const auto& context : Process::get().contexts()) context->arena().inheritHolds(stream);
}

void holdUp(Stream& waiting, Call wait) {
  waiting.markBeforeHold();
  check(wait());
  waiting.advance();
  for (const auto& context : Process::get().contexts()) context->arena().openHold(waiting);
}

CUresult recordEvent(Call call, CUevent event, CUstream stream) {
  if (!isOfInterest(stream)) return call();
  Lock lock(pagingMutex());
  Stream& recording = Process::get().stream(stream);
  inheritHolds(recording);
  check(callUnlocked(lock, call));
  std::erase_if(heldEvents(), [&](const auto& entry) { return entry.first == event || Fences(entry.second).poll(); });
  if (isHeldUp(recording)) heldEvents().emplace(event, recording.tail());
  return CUDA_SUCCESS;
}

CUresult waitForEvent(Call call, CUevent event, CUstream stream) {
  if (!isOfInterest(stream)) return call();
  Lock lock(pagingMutex());
  inheritHolds(Process::get().stream(stream));
  const auto found = heldEvents().find(event);
  if (found == heldEvents().end() || Fences(found->second).poll()) return callUnlocked(lock, call);
  const auto wait = [&] { return callUnlocked(lock, call); };
  holdUp(Process::get().stream(stream), Call(wait));
  return CUDA_SUCCESS;
}

}  // namespace huvm
