#include "transfer/stopwatch.h"

#include <algorithm>

#include "base/driver.h"

namespace huvm {
namespace {

/// Far more than the driver's queues hold, so it is reached only when nobody harvests.
constexpr std::size_t kMaxSpans = 1 << 16;
constexpr double kRebaseNs = 1e9;

double nanosBetween(CUevent from, CUevent to) {
  float millis = 0;
  check(driver().eventElapsedTime(&millis, from, to));
  return millis * 1e6;
}

}  // namespace

Stopwatch::~Stopwatch() {
  for (const auto& [context, clock] : clocks_) {
    if (clock.idle != nullptr) clock.idle->destroyLane();
  }
}

CUevent Stopwatch::start(const Stream& stream) {
  return on && spans_.size() < kMaxSpans ? record(clockOf(stream.context()), stream) : nullptr;
}

void Stopwatch::stopLaunch(CUevent start, const Stream& stream, std::uint64_t serial) {
  if (start != nullptr) stop(start, stream, Writer().number(Record::launchTime, serial));
}

void Stopwatch::stopCopy(CUevent start, const Stream& stream, Place from, Place to, std::size_t bytes) {
  if (start != nullptr) stop(start, stream, Writer().number(Record::copyTime, from, to, bytes));
}

void Stopwatch::stopRemake(CUevent start, const Stream& stream) {
  if (start != nullptr) stop(start, stream, Writer().number(Record::remakeTime));
}

void Stopwatch::stop(CUevent start, const Stream& stream, Writer& head) {
  spans_.push_back({stream.context(), start, record(clockOf(stream.context()), stream), std::move(head.bytes)});
}

void Stopwatch::harvest() {
  const BesideCapture scope;
  for (; !spans_.empty() && driver().eventQuery(spans_.front().end) == CUDA_SUCCESS; spans_.pop_front()) {
    Span& span = spans_.front();
    const InContext timed(span.context);
    Clock& clock = clocks_[span.context];
    const double startNs = clock.baseNs + nanosBetween(clock.base, span.start);
    const double durationNs = nanosBetween(span.start, span.end);
    if (journal_.on) {
      journal_.writer.bytes += span.head;
      journal_.writer.number(std::max(startNs, 0.0), std::max(durationNs, 0.0));
    }
    if (startNs > clock.baseNs + kRebaseNs) {
      std::swap(clock.base, span.start);
      clock.baseNs = startNs;
    }
    clock.spare.insert(clock.spare.end(), {span.start, span.end});
  }
}

void Stopwatch::forget(CUcontext context) {
  const auto found = clocks_.find(context);
  if (found == clocks_.end()) return;
  Clock& clock = found->second;
  std::erase_if(spans_, [&](const Span& span) {
    if (span.context == context) clock.spare.insert(clock.spare.end(), {span.start, span.end});
    return span.context == context;
  });
  if (clock.base != nullptr) clock.spare.push_back(clock.base);
  for (const CUevent event : clock.spare) driver().eventDestroy(event);
  if (clock.idle != nullptr) clock.idle->destroyLane();
  clocks_.erase(found);
}

Stopwatch::Clock& Stopwatch::clockOf(CUcontext context) {
  Clock& clock = clocks_[context];
  if (clock.base != nullptr) return clock;
  if (clock.idle == nullptr) clock.idle = &Stream::openLane(context, context != context_);
  if (context != context_) {
    // Two events on idle streams, one right after the other, set this clock by the job's.
    Clock& own = clockOf(context_);
    own.spare.push_back(now(own));
    clock.baseNs = own.baseNs + nanosBetween(own.base, own.spare.back());
  }
  clock.base = now(clock);
  return clock;
}

CUevent Stopwatch::record(Clock& clock, const Stream& stream) {
  const InContext scope(stream.context());
  CUevent event = nullptr;
  if (clock.spare.empty()) {
    check(driver().eventCreate(&event, 0));
  } else {
    event = clock.spare.back();
    clock.spare.pop_back();
  }
  check(driver().eventRecord(event, stream.handle()));
  return event;
}

CUevent Stopwatch::now(Clock& clock) {
  const BesideCapture scope;
  const CUevent event = record(clock, *clock.idle);
  check(driver().eventSynchronize(event));
  return event;
}

}  // namespace huvm
