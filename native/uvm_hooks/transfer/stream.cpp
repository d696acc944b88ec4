#include "transfer/stream.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/driver.h"
#include "base/patience.h"

namespace huvm {
namespace {

constexpr std::size_t kFewStreams = 8;

int captures = 0;
Stream* lastLegacy = nullptr;

std::deque<Stream>& allStreams() {
  static auto& streams = *new std::deque<Stream>;
  return streams;
}

}  // namespace

std::size_t Fences::orderOf(Fence fence) { return fence.stream->order_; }

void Fences::add(Fence fence) {
  const auto hasPassed = [](Fence one) { return one.serial <= one.stream->passed_; };
  if (hasPassed(fence)) return;
  Fence* same = std::ranges::lower_bound(fences_, orderOf(fence), {}, orderOf);
  if (same != fences_.end() && same->stream == fence.stream) {
    same->serial = std::max(same->serial, fence.serial);
    return;
  }
  const auto place = same - fences_.begin();
  fences_.push_back(fence);
  std::rotate(fences_.begin() + place, fences_.end() - 1, fences_.end());
  // Now and then is enough to keep the list in proportion to the streams that are busy.
  if (std::has_single_bit(fences_.size() - 1)) {
    fences_.truncate(std::remove_if(fences_.begin(), fences_.end(), hasPassed) - fences_.begin());
  }
}

bool Fences::covers(Fence fence) const {
  const Fence* same = std::ranges::lower_bound(fences_, orderOf(fence), {}, orderOf);
  return same != fences_.end() && same->stream == fence.stream && same->serial >= fence.serial;
}

void Fences::add(const Fences& others) {
  for (const Fence fence : others) add(fence);
}

bool Fences::passed() const {
  return std::ranges::all_of(fences_, [](Fence fence) { return fence.serial <= fence.stream->passed_; });
}

bool Fences::poll() const {
  return std::ranges::all_of(fences_, [](Fence fence) { return fence.stream->poll(fence.serial); });
}

bool Fences::pollOthers(const Stream* stream) const {
  return std::ranges::all_of(fences_, [&](Fence fence) {
    return fence.stream == stream || fence.stream->lane_ || fence.stream->poll(fence.serial);
  });
}

bool Fences::failed() const {
  return std::ranges::any_of(fences_,
                             [](Fence fence) { return fence.stream->lost_ && fence.serial > fence.stream->passed_; });
}

void Fences::await(Lock& lock) const {
  struct Wait {
    Stream* stream;
    Stream::Event event;
    CUresult result = CUDA_SUCCESS;
  };
  std::vector<Wait> waits;
  for (const auto [stream, serial] : fences_) {
    if (!stream->poll(serial)) waits.push_back({stream, stream->eventFor(serial)});
  }
  if (waits.empty()) return;
  const BesideCapture scope;
  {
    const Unlocked unlocked(lock);
    for (Wait& wait : waits) wait.result = driver().eventSynchronize(*wait.event);
  }
  for (const Wait& wait : waits) {
    if (wait.result != CUDA_SUCCESS && !wait.stream->checkLost()) check(wait.result);
  }
}

bool Fences::awaitFor(Clock::duration patience, Lock& lock) const {
  // Failed work never passes.
  constexpr int kPollsBetweenChecks = 1024;
  const Fences fences = *this;
  bool done = false;
  int polls = 0;
  pollFor(patience, lock, [&] {
    const auto isDead = [](Fence fence) { return fence.stream->isDead(); };
    done = fences.poll();
    return done || (++polls % kPollsBetweenChecks == 0 && std::ranges::any_of(fences, isDead));
  });
  return done;
}

Stream& Stream::open(CUcontext context, CUstream handle) {
  auto& streams = allStreams();
  const auto idle = std::ranges::find_if(streams, [&](Stream& stream) {
    return !stream.open_ &&
           (stream.context_ == nullptr || (stream.context_ == context && stream.poll(stream.enqueued_)));
  });
  Stream& stream = idle != streams.end() ? *idle : streams.emplace_back();
  if (stream.order_ == 0) stream.order_ = streams.size();
  const InContext scope(context);
  check(driver().ctxGetDevice(&stream.device_));
  unsigned flags = 0;
  check(driver().streamGetFlags(handle, &flags));
  stream.blocking_ = (flags & CU_STREAM_NON_BLOCKING) == 0;
  stream.context_ = context;
  stream.handle_ = handle;
  stream.open_ = true;
  stream.lane_ = stream.remote_ = false;
  stream.waited_ = {};
  return stream;
}

Stream& Stream::openLane(CUcontext context, bool remote) {
  const InContext scope(context);
  CUstream handle = nullptr;
  check(driver().streamCreate(&handle, CU_STREAM_NON_BLOCKING));
  Stream& stream = open(context, handle);
  stream.lane_ = true;
  stream.remote_ = remote;
  return stream;
}

void Stream::close() {
  mark();
  open_ = false;
}

bool Stream::isAwaited() const {
  const auto isShared = [](const Event& event) { return event.use_count() > 1; };
  return std::ranges::any_of(marks_, isShared, &Mark::event) || std::ranges::any_of(spareEvents_, isShared);
}

void Stream::destroyLane() {
  if (context_ != nullptr) {
    const BesideCapture scope;
    if (driver().streamSynchronize(handle_) != CUDA_SUCCESS) checkLost();
    for (const Mark& mark : marks_) driver().eventDestroy(*mark.event);
    for (const Event& event : spareEvents_) driver().eventDestroy(*event);
    driver().streamDestroy(handle_);
  }
  lane_ = false;
  clear();
}

void Stream::forget(CUcontext context) {
  for (Stream& stream : allStreams()) {
    if (stream.context_ == context) stream.clear();
  }
}

void Stream::clear() {
  marks_.clear();
  spareEvents_.clear();
  marked_ = enqueued_;
  if (!lost_) passed_ = enqueued_;
  context_ = nullptr;
  // A lane's owner still points to it, and fences that have failed must stay so.
  open_ = lane_ || lost_;
}

void Stream::beginCapture() {
  for (Stream& stream : allStreams()) stream.mark();
  ++captures;
}

void Stream::endCapture() { captures = std::max(captures - 1, 0); }

bool Stream::isAnyCaptured() { return captures > 0; }

Fences Stream::jobWork(std::optional<CUcontext> context) {
  Fences work;
  for (Stream& stream : allStreams()) {
    if (!stream.lane_ && (!context || stream.context_ == *context)) work.add(stream.tail());
  }
  return work;
}

bool Stream::pollJobWork() {
  return std::ranges::none_of(allStreams(), [](Stream& stream) {
    if (stream.lane_ || stream.passed_ == stream.enqueued_) return false;
    if (stream.marked_ == stream.enqueued_) return !stream.poll(stream.enqueued_);
    const InContext scope(stream.context_);
    return driver().streamQuery(stream.handle_) != CUDA_SUCCESS;
  });
}

bool Stream::synchronizesWith(const Stream& other) const {
  const auto isLegacy = [](const Stream& one) {
    return reinterpret_cast<std::uintptr_t>(one.handle_) == CU_STREAM_LEGACY;
  };
  return context_ == other.context_ && blocking_ && other.blocking_ && isLegacy(*this) != isLegacy(other);
}

bool Stream::isDead() const {
  if (context_ == nullptr) return false;
  const BesideCapture scope;
  // The handle of one of the job's streams may be gone, under capture, or another thread's. Its events are the hook's.
  if (!lane_ && marks_.empty()) return false;
  const CUresult result = lane_ ? driver().streamQuery(handle_) : driver().eventQuery(*marks_.front().event);
  return result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY && result != CUDA_ERROR_DEINITIALIZED;
}

bool Stream::checkLost() { return lost_ = lost_ || (remote_ && isDead()); }

void Stream::markLegacy() {
  if (lastLegacy != nullptr && lastLegacy != this) std::exchange(lastLegacy, nullptr)->mark();
}

void Stream::markBeforeHold() {
  mark();
  if (!blocking_) return;
  for (Stream& other : allStreams()) {
    if (synchronizesWith(other)) other.mark();
  }
}

Fence Stream::advance() {
  assertLocked();
  ++enqueued_;
  const auto number = reinterpret_cast<std::uintptr_t>(handle_);
  if (number == CU_STREAM_LEGACY) lastLegacy = this;
  try {
    if (number == CU_STREAM_PER_THREAD || (captures > 0 && !lane_)) mark();
  } catch (const DriverError&) {
    // It cannot be marked later: by then the handle may mean another thread's stream, or be in a capture.
    const BesideCapture scope;
    const WaitsWhileLocked exception;
    if (driver().streamSynchronize(handle_) == CUDA_SUCCESS) passed_ = marked_ = enqueued_;
    throw;
  }
  return tail();
}

void Stream::mark() {
  if (marked_ == enqueued_ || lost_) return;
  const InContext scope(context_);
  if (spareEvents_.empty()) catchUp();
  if (spareEvents_.empty() || spareEvents_.back().use_count() > 1) {
    CUevent event = nullptr;
    check(driver().eventCreate(&event, CU_EVENT_DISABLE_TIMING));
    spareEvents_.push_back(std::make_shared<CUevent>(event));
  }
  check(driver().eventRecord(*spareEvents_.back(), handle_));
  marks_.push_back({enqueued_, std::move(spareEvents_.back())});
  spareEvents_.pop_back();
  marked_ = enqueued_;
}

bool Stream::wait(const Fences& fences) {
  bool forLane = false;
  for (const Fence fence : fences) {
    if (fence.stream == this || fence.serial <= fence.stream->passed_ || fence.stream->lost_) continue;
    // Otherwise each of many streams would wait for each of the others, however long ago that was done.
    if (waited_.covers(fence) || (fences.fences_.size() > kFewStreams && fence.stream->poll(fence.serial))) continue;
    const CUevent event = *fence.stream->eventFor(fence.serial);
    const InContext scope(context_);
    const CUresult result = driver().streamWaitEvent(handle_, event, 0);
    if (result != CUDA_SUCCESS && !fence.stream->checkLost()) check(result);
    waited_.add(fence);
    forLane = forLane || fence.stream->lane_;
  }
  stalled = stalled || forLane;
  return forLane;
}

const Stream::Event& Stream::eventFor(std::uint64_t serial) {
  if (serial > marked_) mark();
  return std::ranges::lower_bound(marks_, serial, {}, &Mark::serial)->event;
}

bool Stream::poll(std::uint64_t serial) {
  if (serial <= passed_ || lost_) return true;
  if (serial > marked_) mark();
  catchUp();
  return serial <= passed_ || lost_;
}

void Stream::catchUp() {
  const BesideCapture scope;
  while (!marks_.empty()) {
    const CUresult result = driver().eventQuery(*marks_.front().event);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) checkLost();
    if (result != CUDA_SUCCESS) return;
    passed_ = std::max(passed_, marks_.front().serial);
    spareEvents_.push_back(std::move(marks_.front().event));
    marks_.pop_front();
  }
}

}  // namespace huvm
