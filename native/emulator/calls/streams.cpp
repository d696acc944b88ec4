#include <thread>
#include <utility>

#include "emulator/driver/capture.h"
#include "emulator/driver/entry.h"

namespace huvm::emulator {
namespace {

constexpr int kGreatestPriority = -5;

/// The event's last recording, if there is one.
std::vector<WorkPtr> recording(const Event& event) {
  requireUncaptured(event);
  return event.recorded ? std::vector{event.recorded} : std::vector<WorkPtr>();
}

CUresult query(const Context& context, const std::vector<WorkPtr>& works) {
  requireUnsafeCallsAllowed();
  const bool complete = driver().poll(works);
  requireHealthy(context);
  return complete ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

void synchronize(const Context& context, std::vector<WorkPtr> works) {
  requireUnsafeCallsAllowed();
  driver().waitFor(std::move(works));
  requireHealthy(context);
}

}  // namespace

HUVM_CALL(cuCtxGetStreamPriorityRange, int* least, int* greatest) {
  driver().current();
  if (least != nullptr) *least = 0;
  if (greatest != nullptr) *greatest = kGreatestPriority;
}

HUVM_CALL(cuStreamCreateWithPriority, CUstream* handle, unsigned flags, int priority) {
  require(handle != nullptr && flags <= CU_STREAM_NON_BLOCKING, "no handle, or unknown flags");
  given(handle) =
      driver().streams.add(Driver::addStream(driver().current(), flags, std::clamp(priority, kGreatestPriority, 0)));
}
HUVM_CALL(cuStreamCreate, CUstream* handle, unsigned flags) { cuStreamCreateWithPriorityBody(handle, flags, 0); }

HUVM_CALL(cuStreamDestroy_v2, CUstream handle) {
  driver().streams.at(handle)->destroyed = true;
  driver().streams.remove(handle);
  dropOrphanedCaptures();
}

HUVM_STREAM_CALL(cuStreamGetFlags, _ptsz, CUstream stream, unsigned* flags) {
  given(flags) = driver().stream(stream)->flags;
}
HUVM_STREAM_CALL(cuStreamGetPriority, _ptsz, CUstream stream, int* priority) {
  given(priority) = driver().stream(stream)->priority;
}
HUVM_STREAM_CALL(cuStreamGetDevice, _ptsz, CUstream stream, CUdevice* device) {
  given(device) = driver().deviceOf(driver().stream(stream)->context.gpu);
}
HUVM_STREAM_CALL(cuStreamGetCtx, _ptsz, CUstream stream, CUcontext* context) {
  given(context) = driver().stream(stream)->context.handle();
}
HUVM_STREAM_CALL(cuStreamGetCtx_v2, _ptsz, CUstream stream, CUcontext* context, void** greenContext) {
  cuStreamGetCtxBody(stream, context);
  if (greenContext != nullptr) *greenContext = nullptr;
}

HUVM_QUERY(cuStreamQuery, CUstream handle) {
  const auto stream = driver().stream(handle);
  return query(stream->context, Driver::ahead(*stream));
}
HUVM_PER_THREAD(cuStreamQuery, _ptsz);

HUVM_STREAM_CALL(cuStreamSynchronize, _ptsz, CUstream handle) {
  const auto stream = driver().stream(handle);
  synchronize(stream->context, Driver::ahead(*stream));
}

HUVM_STREAM_CALL(cuStreamWaitEvent, _ptsz, CUstream streamHandle, CUevent eventHandle, unsigned flags) {
  require(flags == 0, "the emulator has no external events");
  const Event& event = *driver().events.at(eventHandle);
  const auto stream = driver().stream(streamHandle);
  if (stream->capture != nullptr || event.capturedIn != nullptr) return captureWait(stream, event);
  Work work;
  if (!driver().machine.options.ignoreWaits) work.after = recording(event);
  driver().submit(*stream, std::move(work), driver().machine.costs.event);
}

HUVM_STREAM_CALL(cuLaunchHostFunc, _ptsz, CUstream stream, void (*function)(void*), void* argument) {
  require(function != nullptr, "the function is null");
  Work call;
  call.held = true;
  // On a thread of its own, because the program may wait for it outside the driver, and it may wait for the program.
  std::thread([=, work = driver().submit(*driver().stream(stream), std::move(call), driver().machine.costs.launch)] {
    Driver& state = driver();
    std::unique_lock lock(state.mutex);
    state.workReleased.wait(lock, [&] { return !state.executor.complete(*work) && work->after.empty(); });
    const bool failed = *work->error != CUDA_SUCCESS;
    lock.unlock();
    if (!failed) function(argument);
    lock.lock();
    work->held = false;
    state.workReleased.notify_all();
  }).detach();
}

HUVM_CALL(cuEventCreate, CUevent* handle, unsigned flags) {
  require(handle != nullptr && flags < 8, "no handle, or unknown flags");
  given(handle) = driver().events.add(std::make_shared<Event>(Event{driver().current(), flags}));
}

HUVM_CALL(cuEventDestroy_v2, CUevent handle) { driver().events.remove(handle); }

HUVM_STREAM_CALL(cuEventRecord, _ptsz, CUevent eventHandle, CUstream streamHandle) {
  Event& event = *driver().events.at(eventHandle);
  const auto stream = driver().stream(streamHandle);
  require(&event.context == &stream->context, "the event and the stream are of different contexts",
          CUDA_ERROR_INVALID_HANDLE);
  if (stream->capture != nullptr) return captureRecord(*stream, event);
  event.recorded = driver().submit(*stream, {}, driver().machine.costs.event);
  event.capturedIn = nullptr;
}

HUVM_STREAM_CALL(cuEventRecordWithFlags, _ptsz, CUevent event, CUstream stream, unsigned flags) {
  require(flags == 0, "the emulator has no external events");
  cuEventRecordBody(event, stream);
}

HUVM_QUERY(cuEventQuery, CUevent handle) {
  const Event& event = *driver().events.at(handle);
  return query(event.context, recording(event));
}

HUVM_CALL(cuEventSynchronize, CUevent handle) {
  const Event& event = *driver().events.at(handle);
  synchronize(event.context, recording(event));
}

HUVM_QUERY(cuEventElapsedTime_v2, float* milliseconds, CUevent startHandle, CUevent endHandle) {
  const Event& start = *driver().events.at(startHandle);
  const Event& end = *driver().events.at(endHandle);
  requireUncaptured(start);
  requireUncaptured(end);
  require(start.recorded && end.recorded && ((start.flags | end.flags) & CU_EVENT_DISABLE_TIMING) == 0,
          "an event was never recorded, or has no timing", CUDA_ERROR_INVALID_HANDLE);
  require(&start.context == &end.context, "the events are of different contexts", CUDA_ERROR_INVALID_HANDLE);
  const CUresult result = query(end.context, {start.recorded, end.recorded});
  if (result == CUDA_SUCCESS) {
    given(milliseconds) = static_cast<float>((end.recorded->finishTime - start.recorded->finishTime) / 1e6);
  }
  return result;
}
HUVM_ALIAS(cuEventElapsedTime, cuEventElapsedTime_v2);

}  // namespace huvm::emulator
