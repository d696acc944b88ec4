#include "transfer/stopwatch.h"

#include <algorithm>

#include "base/driver.h"

namespace huvm {
namespace {

constexpr double kRebaseNs = 1e9;

}  // namespace

Stopwatch::~Stopwatch() {
  for (const auto& [context, clock] : clocks_) {
    if (clock.idle != nullptr) clock.idle->destroyLane();
  }
}

CUevent Stopwatch::start(const Stream& stream) {
  if (!on || timer_.isFull()) return nullptr;
  clockOf(stream.context());
  return timer_.record(stream);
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
  timer_.add({stream.context(), start, timer_.record(stream)}, [this, head = std::move(head.bytes)](Timer::Span& span) {
    Clock& clock = clocks_[span.context];
    const double startNs = clock.baseNs + Timer::nanosBetween(clock.base, span.start);
    if (journal_.on) {
      journal_.writer.bytes += head;
      journal_.writer.number(std::max(startNs, 0.0), std::max(Timer::nanosBetween(span.start, span.end), 0.0));
    }
    if (startNs > clock.baseNs + kRebaseNs) {
      std::swap(clock.base, span.start);
      clock.baseNs = startNs;
    }
  });
}

void Stopwatch::forget(CUcontext context) {
  const auto clock = clocks_.extract(context);
  if (clock.empty()) return;
  timer_.recycle(context, clock.mapped().base);
  timer_.forget(context);
  if (clock.mapped().idle != nullptr) clock.mapped().idle->destroyLane();
}

Stopwatch::Clock& Stopwatch::clockOf(CUcontext context) {
  Clock& clock = clocks_[context];
  if (clock.base != nullptr) return clock;
  if (clock.idle == nullptr) clock.idle = &Stream::openLane(context, context != context_);
  if (context != context_) {
    // Two events on idle streams, one right after the other, set this clock by the job's.
    Clock& own = clockOf(context_);
    const CUevent moment = now(own);
    clock.baseNs = own.baseNs + Timer::nanosBetween(own.base, moment);
    timer_.recycle(context_, moment);
  }
  clock.base = now(clock);
  return clock;
}

CUevent Stopwatch::now(Clock& clock) {
  const BesideCapture scope;
  const CUevent event = timer_.record(*clock.idle);
  check(driver().eventSynchronize(event));
  return event;
}

}  // namespace huvm
