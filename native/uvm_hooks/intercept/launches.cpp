#include "intercept/launches.h"

#include <emmintrin.h>

#include <cstring>
#include <utility>

#include "base/gate.h"
#include "base/log.h"
#include "intercept/room.h"

namespace huvm {

void scan(const void* data, std::size_t bytes, Launch& launch) {
  if (data == nullptr || bytes < sizeof(CUdeviceptr)) return;
  const Extent space = addressSpace();
  const auto* begin = static_cast<const char*>(data);
  const auto look = [&](std::size_t at) {
    CUdeviceptr value = 0;
    std::memcpy(&value, begin + at, sizeof value);
    if (value - space.address < space.bytes) launch.addresses.push_back(value);
  };
  // Arguments run to kilobytes. An address's sixth byte has one of a few values, which rules out 16 offsets at a time.
  const __m128i lowest = _mm_set1_epi8(static_cast<char>(space.address >> 40));
  const __m128i spread =
      _mm_set1_epi8(static_cast<char>(((space.address + space.bytes) >> 40) - (space.address >> 40)));
  const std::size_t offsets = bytes - sizeof(CUdeviceptr) + 1;
  std::size_t at = 0;
  for (; at + 16 <= offsets; at += 16) {
    const __m128i above = _mm_sub_epi8(_mm_loadu_si128(reinterpret_cast<const __m128i*>(begin + at + 5)), lowest);
    unsigned hits = _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_min_epu8(above, spread), above));
    for (; hits != 0; hits &= hits - 1) look(at + __builtin_ctz(hits));
  }
  for (; at < offsets; ++at) look(at);
}

Launch launchOf(const Kernel& kernel) {
  Launch launch;
  launch.kernel = kernel.id;
  launch.name = &kernel.name;
  launch.followsPointers = kernel.followsPointers;
  launch.mayWait = kernel.mayWait;
  launch.takesTable = kernel.takesTable;
  launch.inherits = kernel.inherits;
  launch.addresses.reserve(16);
  return launch;
}

Launch readArguments(CUfunction function, void** parameters, void** extra) {
  const Kernel& kernel = describeKernel(function);
  Launch launch = launchOf(kernel);
  const auto read = [&](const void* data, std::size_t bytes) {
    scan(data, bytes, launch);
    Process::get().tables.scanForPinned(data, bytes, launch);
  };
  if (parameters != nullptr) {
    launch.namesAll = !kernel.readable;
    for (std::size_t index = 0; index < kernel.parameterBytes.size(); ++index) {
      read(parameters[index], kernel.parameterBytes[index]);
    }
  }
  const void* buffer = nullptr;
  const std::size_t* bytes = nullptr;
  for (; extra != nullptr && reinterpret_cast<std::uintptr_t>(*extra) != CU_LAUNCH_PARAM_END; extra += 2) {
    const auto key = reinterpret_cast<std::uintptr_t>(*extra);
    if (key == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
    if (key == CU_LAUNCH_PARAM_BUFFER_SIZE) bytes = static_cast<const std::size_t*>(extra[1]);
  }
  if (bytes != nullptr) read(buffer, *bytes);
  // Its buffers may be on several of this thread's devices, each of which waits for the others' launches.
  if (kernel.isCollective && launch.addresses.empty()) launch.namesAll = launch.mayWait = true;
  return launch;
}

namespace {

/// A captured launch does not run now. Its addresses are read from its graph.
bool passesThrough(CUstream stream) {
  const Process& process = Process::get();
  return !process.active || process.isCapturing(stream);
}

/// For a copy or the like, whose addresses the driver looks up even if it is only being captured.
CUresult serveOrCapture(Launch launch, CUstream stream, Call call) {
  if (!Process::get().active) return call();
  return Process::get().isCapturing(stream) ? withAllMapped(call) : serve(std::move(launch), stream, call);
}

void awaitVerdict(const Launch& launch, Lock& lock) {
  guarded([&] { return awaitForTrial(Fences(launch.stream->tail()), lock), CUDA_SUCCESS; });
  const BesideCapture scope;
  if (driver().streamQuery(launch.stream->handle()) != CUDA_ERROR_ILLEGAL_ADDRESS) return;
  stopJob(*launch.name + " used memory that huvm did not see it name (if the job is right, it needs --mode in-place)");
}

/// `call` is told whether the launch must not overlap the one before it.
template <typename Enqueue>
CUresult serve(Launch launch, CUstream stream, const Enqueue& call) {
  Process& process = Process::get();
  std::vector<std::pair<std::shared_ptr<Link>, Ticket>> tickets;
  Lock lock(pagingMutex());
  const Gate::Pass pass(lock);
  launch.stream = &process.stream(stream);
  launch.stream->markLegacy();
  // Later on, a wait for the work so far would have to wait for this launch too.
  if (launch.mayWait) launch.stream->mark();
  if (launch.followsPointers) process.tables.follow(launch);
  // `begin` may release the lock, and other contexts may come and go meanwhile.
  for (const auto& link : process.links()) tickets.emplace_back(link, Ticket{});
  CUresult result = guarded([&] {
    bool followsTenant = false;
    for (auto& [link, ticket] : tickets) {
      if (!link->ended) link->arena.begin(launch, ticket, lock);
      followsTenant = followsTenant || ticket.followsTenant;
    }
    lock.unlock();
    const auto enqueue = [&] { return call(followsTenant); };
    return withRoom(Call(enqueue));
  });
  if (!lock.owns_lock()) lock.lock();

  const auto keepFirstError = [&](const auto& step) {
    const CUresult outcome = guarded([&] { return step(), CUDA_SUCCESS; });
    if (result == CUDA_SUCCESS) result = outcome;
  };
  keepFirstError([&] { launch.stream->lastLaunch = launch.stream->advance().serial; });
  const bool onTrial = std::ranges::any_of(tickets, [](const auto& entry) { return entry.second.onTrial; });
  for (auto& entry : tickets) keepFirstError([&] { entry.first->arena.finish(launch, entry.second); });
  if (onTrial && result == CUDA_SUCCESS) awaitVerdict(launch, lock);
  std::erase_if(tickets, [](const auto& entry) { return !entry.first->needsExchange(); });
  lock.unlock();
  for (const auto& [link, ticket] : tickets) link->exchange();
  return result;
}

}  // namespace

CUresult serve(Launch launch, CUstream stream, Call call) {
  return serve(std::move(launch), stream, [&](bool) { return call(); });
}

CUresult launchKernel(Call call, CUstream stream, CUfunction function, void** parameters, void** extra) {
  if (passesThrough(stream) || function == nullptr) return call();
  return serve(readArguments(function, parameters, extra), stream, call);
}

CUresult launchKernelEx(CUresult (*real)(const CUlaunchConfig*, CUfunction, void**, void**), bool perThread,
                        const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  CUstream stream = explicitStream(config != nullptr ? config->hStream : nullptr, perThread);
  if (passesThrough(stream) || config == nullptr || function == nullptr)
    return real(config, function, parameters, extra);
  return serve(readArguments(function, parameters, extra), stream, [&](bool followsTenant) {
    if (!followsTenant || config->attrs == nullptr) return real(config, function, parameters, extra);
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

CUresult touch(Call call, CUstream stream, const Kernel& kind, std::initializer_list<CUdeviceptr> addresses) {
  Launch launch = launchOf(kind);
  launch.addresses = addresses;
  return serveOrCapture(std::move(launch), stream, call);
}

CUresult touchWithin(Call call, CUstream stream, const Kernel& kind, const void* structs, std::size_t bytes) {
  Launch launch = launchOf(kind);
  scan(structs, bytes, launch);
  return serveOrCapture(std::move(launch), stream, call);
}

CUresult touchAll(Call call, CUstream stream, const Kernel& kind) {
  Launch launch = launchOf(kind);
  launch.namesAll = true;
  return serveOrCapture(std::move(launch), stream, call);
}

}  // namespace huvm
