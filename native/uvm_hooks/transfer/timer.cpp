#include "transfer/timer.h"

#include "base/driver.h"

namespace huvm {

double Timer::nanosBetween(CUevent from, CUevent to) {
  float millis = 0;
  return from != to && driver().eventElapsedTime(&millis, from, to) == CUDA_SUCCESS ? millis * 1e6 : 0;
}

CUevent Timer::record(const Stream& stream) {
  const InContext scope(stream.context());
  std::vector<CUevent>& spare = spare_[stream.context()];
  if (spare.empty()) {
    CUevent event = nullptr;
    check(driver().eventCreate(&event, 0));
    spare.push_back(event);
  }
  const CUevent event = spare.back();
  check(driver().eventRecord(event, stream.handle()));
  spare.pop_back();
  return event;
}

void Timer::harvest() {
  const BesideCapture relaxed;
  for (; !spans_.empty() && driver().eventQuery(spans_.front().span.end) == CUDA_SUCCESS; spans_.pop_front()) {
    auto& [span, reader] = spans_.front();
    const InContext scope(span.context);
    reader(span);
    recycle(span);
  }
}

void Timer::recycle(CUcontext context, CUevent event) {
  if (event != nullptr) spare_[context].push_back(event);
}

void Timer::recycle(const Span& span) {
  recycle(span.context, span.start);
  if (span.end != span.start) recycle(span.context, span.end);
}

void Timer::forget(CUcontext context) {
  std::erase_if(spans_, [&](const Pending& pending) {
    if (pending.span.context == context) recycle(pending.span);
    return pending.span.context == context;
  });
  for (const CUevent event : spare_[context]) driver().eventDestroy(event);
  spare_.erase(context);
}

}  // namespace huvm
