#include "transfer/meter.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/driver.h"

namespace huvm {
namespace {

constexpr std::size_t kMaxSpans = 16384;
constexpr double kLongestOdds = 64;
/// Timing an occasion costs about 4 µs. That is a thousandth of the first, and a twenty-fifth of the second.
constexpr double kElapsedNsPerSample = 4e6;
constexpr double kLostNsPerSample = 1e5;
/// The odds follow about this much of the past, so that they hold still through the phases of a step.
constexpr double kMemoryNs = 2e9;

double nanosBetween(CUevent from, CUevent to) {
  float millis = 0;
  return from != to && driver().eventElapsedTime(&millis, from, to) == CUDA_SUCCESS && millis > 0 ? millis * 1e6 : 0;
}

}  // namespace

Meter::Start Meter::start(const Stream& stream, bool isLikely) {
  if (isLikely) ++occasions_;
  const auto odds = static_cast<std::uint64_t>(isLikely ? odds_ : kLongestOdds);
  return random_() % odds == 0 && spans_.size() < kMaxSpans ? Start{record(stream), odds} : Start{};
}

void Meter::stop(Start start, const Stream& stream, Counter counter, double share) {
  if (start.event == nullptr) return;
  const CUevent end = share > 0 ? record(stream) : start.event;
  spans_.push_back({stream.context(), start.event, end, counter, share * static_cast<double>(start.odds)});
}

void Meter::harvest() {
  const BesideCapture relaxed;
  double elapsedNs = 0;
  double lostNs = 0;
  for (; !spans_.empty() && driver().eventQuery(spans_.front().end) == CUDA_SUCCESS; spans_.pop_front()) {
    auto [context, start, end, counter, weight] = spans_.front();
    const InContext scope(context);
    const double spanNs = weight * nanosBetween(start, end);
    counters_.*counter += static_cast<std::uint64_t>(spanNs);
    lostNs += spanNs;
    if (start != end) spare_.push_back(start);
    // Another stream's span may have ended later than this one.
    const double laterNs = nanosBetween(latest_ != nullptr ? latest_ : start, end);
    if (latest_ == nullptr || laterNs > 0) std::swap(latest_, end);
    if (end != nullptr) spare_.push_back(end);
    elapsedNs += laterNs;
  }
  counters_.timedNs += static_cast<std::uint64_t>(elapsedNs);
  if (elapsedNs > 0) adapt(elapsedNs, lostNs);
}

void Meter::adapt(double elapsedNs, double lostNs) {
  affordable_ += elapsedNs / kElapsedNsPerSample + lostNs / kLostNsPerSample;
  odds_ = std::clamp(occasions_ / affordable_, 1.0, kLongestOdds);
  const double kept = std::exp(-elapsedNs / kMemoryNs);
  occasions_ *= kept;
  affordable_ *= kept;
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
