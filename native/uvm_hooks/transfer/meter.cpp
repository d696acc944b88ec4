#include "transfer/meter.h"

#include "base/driver.h"

namespace huvm {
namespace {

constexpr std::size_t kMaxSpans = 4096;

}  // namespace

CUevent Meter::start(const Stream& stream) {
  return random_() % odds_ == 0 && spans_.size() < kMaxSpans ? record(stream) : nullptr;
}

void Meter::stop(CUevent start, const Stream& stream, bool counts) {
  if (start == nullptr) return;
  counts ? spans_.push_back({stream.context(), start, record(stream)}) : spare_.push_back(start);
}

std::uint64_t Meter::harvest() {
  const BesideCapture relaxed;
  double millis = 0;
  for (; !spans_.empty() && driver().eventQuery(spans_.front().end) == CUDA_SUCCESS; spans_.pop_front()) {
    const auto [context, start, end] = spans_.front();
    const InContext scope(context);
    float span = 0;
    if (driver().eventElapsedTime(&span, start, end) == CUDA_SUCCESS && span > 0) millis += span;
    spare_.insert(spare_.end(), {start, end});
  }
  return static_cast<std::uint64_t>(millis * 1e6) * odds_;
}

CUevent Meter::record(const Stream& stream) {
  const InContext scope(stream.context());
  if (spare_.empty()) {
    CUevent event = nullptr;
    check(driver().eventCreate(&event, 0));
    spare_.push_back(event);
  }
  const CUevent event = spare_.back();
  check(driver().eventRecord(event, stream.handle()));
  spare_.pop_back();
  return event;
}

}  // namespace huvm
