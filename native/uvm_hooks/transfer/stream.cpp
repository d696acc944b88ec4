#include "transfer/stream.h"

#include <algorithm>

#include "base/driver.h"

namespace huvm {
namespace {

std::deque<Stream>& allStreams() {
  static auto& streams = *new std::deque<Stream>;
  return streams;
}

}  // namespace

void Fences::add(Fence fence) {
  if (fence.serial <= fence.stream->passed_) return;
  const auto same = std::ranges::find(fences_, fence.stream, &Fence::stream);
  if (same == fences_.end()) {
    fences_.push_back(fence);
  } else {
    same->serial = std::max(same->serial, fence.serial);
  }
}

void Fences::add(const Fences& others) {
  for (const Fence fence : others) add(fence);
}

bool Fences::knownPassed() const {
  return std::ranges::all_of(fences_, [](Fence fence) { return fence.serial <= fence.stream->passed_; });
}

bool Fences::passed() const {
  return std::ranges::all_of(fences_, [](Fence fence) { return fence.stream->hasPassed(fence.serial); });
}

void Fences::await(Lock& lock) const {
  std::vector<Stream::Event> events;
  for (const Fence fence : fences_) {
    if (!fence.stream->hasPassed(fence.serial)) events.push_back(fence.stream->eventFor(fence.serial));
  }
  if (events.empty()) return;
  const BesideCapture scope;
  CUresult result = CUDA_SUCCESS;
  lock.unlock();
  for (const Stream::Event& event : events) result = std::max(result, driver().eventSynchronize(*event));
  lock.lock();
  check(result);
}

Stream& Stream::open(CUcontext context, CUstream handle) {
  auto& streams = allStreams();
  const auto idle = std::ranges::find_if(streams, [&](Stream& stream) {
    return !stream.open_ &&
           (stream.context_ == nullptr || (stream.context_ == context && stream.hasPassed(stream.enqueued_)));
  });
  Stream& stream = idle != streams.end() ? *idle : streams.emplace_back();
  const InContext scope(context);
  check(driver().ctxGetDevice(&stream.device_));
  stream.context_ = context;
  stream.handle_ = handle;
  stream.open_ = true;
  stream.lane_ = false;
  stream.waited_ = {};
  return stream;
}

Stream& Stream::openLane(CUcontext context) {
  const InContext scope(context);
  CUstream handle = nullptr;
  check(driver().streamCreate(&handle, CU_STREAM_NON_BLOCKING));
  Stream& stream = open(context, handle);
  stream.lane_ = true;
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
    driver().streamSynchronize(handle_);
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
  passed_ = marked_ = enqueued_;
  context_ = nullptr;
  // A lane's owner still points to it.
  open_ = lane_;
}

void Stream::markAll() {
  for (Stream& stream : allStreams()) stream.mark();
}

Fence Stream::advance() {
  ++enqueued_;
  if (reinterpret_cast<std::uintptr_t>(handle_) == CU_STREAM_PER_THREAD) mark();
  return tail();
}

void Stream::mark() {
  if (marked_ == enqueued_) return;
  const InContext scope(context_);
  if (spareEvents_.empty()) retireMarks();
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

void Stream::wait(const Fences& fences) {
  for (const Fence fence : fences) {
    if (fence.stream == this || fence.serial <= fence.stream->passed_) continue;
    const auto known = std::ranges::find(waited_, fence.stream, &Fence::stream);
    if (known != waited_.end() && known->serial >= fence.serial) continue;
    const CUevent event = *fence.stream->eventFor(fence.serial);
    const InContext scope(context_);
    check(driver().streamWaitEvent(handle_, event, 0));
    waited_.add(fence);
    stalled = stalled || fence.stream->lane_;
  }
}

const Stream::Event& Stream::eventFor(std::uint64_t serial) {
  if (serial > marked_) mark();
  return std::ranges::lower_bound(marks_, serial, {}, &Mark::serial)->event;
}

bool Stream::hasPassed(std::uint64_t serial) {
  if (serial <= passed_) return true;
  if (serial > marked_) mark();
  retireMarks();
  return serial <= passed_;
}

void Stream::retireMarks() {
  const BesideCapture scope;
  while (!marks_.empty() && driver().eventQuery(*marks_.front().event) == CUDA_SUCCESS) {
    passed_ = marks_.front().serial;
    spareEvents_.push_back(std::move(marks_.front().event));
    marks_.pop_front();
  }
}

}  // namespace huvm
