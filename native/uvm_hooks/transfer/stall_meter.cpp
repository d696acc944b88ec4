#include "transfer/stall_meter.h"

#include "base/driver.h"

namespace huvm {
namespace {

constexpr std::uint64_t kOdds = 64;
constexpr std::size_t kMaxSpans = 4096;

}  // namespace

CUevent StallMeter::start(const Stream& stream) {
  return random_() % kOdds == 0 && spans_.size() < kMaxSpans ? record(stream) : nullptr;
}

void StallMeter::stop(CUevent start, const Stream& stream, bool mayHaveStalled) {
  if (start == nullptr) return;
  mayHaveStalled ? spans_.push_back({stream.context(), start, record(stream)}) : spare_.push_back(start);
}

std::uint64_t StallMeter::harvest() {
  const BesideCapture relaxed;
  double millis = 0;
  for (; !spans_.empty() && driver().eventQuery(spans_.front().end) == CUDA_SUCCESS; spans_.pop_front()) {
    const auto [context, start, end] = spans_.front();
    const InContext scope(context);
    float span = 0;
    if (driver().eventElapsedTime(&span, start, end) == CUDA_SUCCESS && span > 0) millis += span;
    spare_.insert(spare_.end(), {start, end});
  }
  return static_cast<std::uint64_t>(millis * 1e6) * kOdds;
}

CUevent StallMeter::record(const Stream& stream) {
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
