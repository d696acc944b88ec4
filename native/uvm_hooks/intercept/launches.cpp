#include "intercept/launches.h"

#include <utility>

#include "base/gate.h"
#include "intercept/commands.h"
#include "intercept/dispatch.h"
#include "intercept/events.h"
#include "intercept/probe.h"
#include "intercept/room.h"

namespace huvm {
namespace {

/// A captured launch does not run now. Its addresses are read from its graph.
bool passesThrough(CUstream stream) {
  const Process& process = Process::get();
  return !process.active || process.isCapturing(stream);
}

/// A recipe knows only the memory of its own context.
bool namesOtherContext(const Launch& launch) {
  return std::ranges::any_of(launch.pointers, [&](const Pointer& pointer) {
    const Arena* arena = Process::findNamed(pointer.address).arena;
    return arena != nullptr && arena->card().context != launch.stream->context();
  });
}

Launch readKernelCall(const KernelCall& call) {
  Launch launch = readArguments(call.kernel, call.parameters, call.extra, call.config);
  launch.form = call.form();
  launch.elements = call.elements();
  launch.copyCommand = [&call] { return call.copy(); };
  return launch;
}

/// `call` is told whether the launch must not overlap the one before it.
template <typename Enqueue>
CUresult serve(Launch launch, CUstream handle, const Transfer* transfer, const Enqueue& call) {
  Process& process = Process::get();
  Lock lock(pagingMutex());
  const Gate::Pass pass(lock);
  Stream& stream = *(launch.stream = &process.stream(handle));
  inheritHolds(stream);
  process.openSightIfShort();
  StreamProbe probe(stream, lock);
  process.sight().look(launch, transfer, probe);
  if (process.contexts().size() > 1 && namesOtherContext(launch)) launch.form = Form::opaque;
  if (launch.mayWait) stream.markBeforeHold();

  std::vector<std::shared_ptr<Context>> due;
  CUresult result = CUDA_SUCCESS;
  {
    Dispatch dispatch(launch, lock);
    result = dispatch.run([&] {
      const auto enqueue = [&, followsOccupant = dispatch.followsOccupant()] { return call(followsOccupant); };
      const Unlocked unlocked(lock);
      return withRoom(Call(enqueue));
    });
    due = dispatch.takeExchangesDue();
  }
  lock.unlock();
  for (const auto& context : due) context->tenant().exchange();
  return result;
}

CUresult touchAt(Call call, CUstream stream, Kernel kind, Pointer pointer) {
  Launch launch = launchOf(kind);
  launch.pointers.push_back(pointer);
  return serveOrCapture(std::move(launch), stream, call);
}

}  // namespace

CUresult serve(Launch launch, CUstream stream, Call call) {
  return serve(std::move(launch), stream, nullptr, [&](bool) { return call(); });
}

CUresult serveOrCapture(Launch launch, CUstream stream, Call call, const Transfer* transfer) {
  // A wait may come before the job's first allocation, and only an arena can keep its hold.
  if (launch.mayWait && !Process::get().active) Process::get().contextFor(contextOf(stream));
  if (!Process::get().active) return call();
  if (Process::get().isCapturing(stream)) return withMapped(launch, call);
  return serve(std::move(launch), stream, transfer, [&](bool) { return call(); });
}

CUresult launchKernel(Call call, const CUlaunchConfig& config, CUfunction function, void** parameters, void** extra,
                      bool isCooperative) {
  if (passesThrough(config.hStream) || function == nullptr) return call();
  const KernelCall made{describeKernel(function), function, config, parameters, extra, isCooperative};
  return serve(readKernelCall(made), config.hStream, call);
}

CUresult launchKernelEx(CUresult (*real)(const CUlaunchConfig*, CUfunction, void**, void**), bool perThread,
                        const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  CUstream stream = explicitStream(config != nullptr ? config->hStream : nullptr, perThread);
  if (passesThrough(stream) || config == nullptr || function == nullptr)
    return real(config, function, parameters, extra);
  const KernelCall made{describeKernel(function), function, *config, parameters, extra};
  return serve(readKernelCall(made), stream, nullptr, [&](bool followsOccupant) {
    if (!followsOccupant || config->attrs == nullptr) return real(config, function, parameters, extra);
    // Two addresses of one frame are coherent only once the writer has completed.
    std::vector<CUlaunchAttribute> attributes(config->attrs, config->attrs + config->numAttrs);
    std::erase_if(attributes, [](const CUlaunchAttribute& attribute) {
      return attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    });
    CUlaunchConfig serial = *config;
    serial.attrs = attributes.data();
    serial.numAttrs = attributes.size();
    return real(&serial, function, parameters, extra);
  });
}

CUresult readAt(Call call, CUstream stream, Kernel kind, CUdeviceptr address) {
  return touchAt(call, stream, kind, {address, kNoSite, false});
}

CUresult writeAt(Call call, CUstream stream, Kernel kind, CUdeviceptr address) {
  return touchAt(call, stream, kind, {address});
}

CUresult setBytes(Call call, CUstream stream, Kernel kind, CUdeviceptr address, unsigned value, std::size_t bytes) {
  const auto copy = [&] { return memsetCommand(address, value, bytes); };
  Launch launch = launchOf(kind);
  launch.pointers.push_back({address, kNoSite, true, 0});
  launch.form = Form::copyOrMemset;
  launch.elements = bytes;
  launch.copyCommand = std::ref(copy);
  return serveOrCapture(std::move(launch), stream, call);
}

CUresult writeValues(Call call, CUstream stream, Kernel kind, const void* data, std::size_t bytes) {
  Launch launch = launchOf(kind);
  launch.writesValues = true;
  addPointers(data, bytes, kNoSite, launch);
  return serveOrCapture(std::move(launch), stream, call);
}

CUresult touchAll(Call call, CUstream stream, Kernel kind) {
  Launch launch = launchOf(kind);
  launch.namesAll = true;
  return serveOrCapture(std::move(launch), stream, call);
}

}  // namespace huvm
