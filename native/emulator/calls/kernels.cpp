// Any image loads, but only the replay kernel can be looked up in it.
#include <cstring>

#include "emulator/driver/entry.h"
#include "emulator/driver/replay.h"

namespace huvm::emulator {
namespace {

using Kind = Code::Kind;

struct Parameter {
  std::size_t offset, bytes;
};
constexpr std::array<Parameter, 4> kParameters{{
    {offsetof(ReplayArguments, errors), sizeof(ReplayArguments::errors)},
    {offsetof(ReplayArguments, nanoseconds), sizeof(ReplayArguments::nanoseconds)},
    {offsetof(ReplayArguments, count), sizeof(ReplayArguments::count)},
    {offsetof(ReplayArguments, entries), sizeof(ReplayArguments::entries)},
}};

Code& codeOf(void* handle, Kind kind) {
  Code& code = *driver().code.at(handle);
  require(code.kind == kind, "the handle is of another kind", CUDA_ERROR_INVALID_HANDLE);
  return code;
}

void* add(Code code) { return driver().code.add(std::make_shared<Code>(std::move(code))); }

void* lookUp(Code& parent, const std::string& name, Context* context) {
  if (name.find(kReplayKernel) == std::string::npos) {
    say("cannot run the kernel %s: only memory calls, copies and %s are emulated", name.c_str(), kReplayKernel);
    throw Refusal{CUDA_ERROR_NOT_FOUND, "no such kernel"};
  }
  void*& handle = parent.found[{name, context}];
  if (!driver().code.has(handle))
    handle = add({context != nullptr ? Kind::kFunction : Kind::kKernel, context, &parent, name});
  return handle;
}

void unload(void* handle, Kind kind) {
  const Code* parent = &codeOf(handle, kind);
  driver().code.removeIf([&](const Code& code) { return code.parent == parent; });
  driver().code.remove(handle);
}

void describeParameter(void* handle, Kind kind, std::size_t index, std::size_t* offset, std::size_t* bytes) {
  codeOf(handle, kind);
  require(index < kParameters.size(), "the kernel has no such parameter");
  given(offset) = kParameters[index].offset;
  if (bytes != nullptr) *bytes = kParameters[index].bytes;
}

void nameOf(void* handle, Kind kind, const char** name) { given(name) = codeOf(handle, kind).name.c_str(); }

const void* bufferIn(void** extra) {
  const void* buffer = nullptr;
  std::size_t bytes = 0;
  for (; addressOf(extra[0]) != CU_LAUNCH_PARAM_END; extra += 2) {
    if (addressOf(extra[0]) == CU_LAUNCH_PARAM_BUFFER_POINTER) {
      buffer = extra[1];
    } else {
      require(addressOf(extra[0]) == CU_LAUNCH_PARAM_BUFFER_SIZE, "unknown entry in `extra`");
      bytes = given(static_cast<const std::size_t*>(extra[1]));
    }
  }
  require(bytes == sizeof(ReplayArguments), "the buffer is not of the size of the kernel's parameters");
  return buffer;
}

void launch(const CUlaunchConfig& config, void* function, void** parameters, void** extra) {
  Driver& state = driver();
  const Context& context = state.current();
  const auto stream = state.stream(config.hStream);
  const Code& code = *state.code.at(function);
  require(code.kind == Kind::kKernel || (code.kind == Kind::kFunction && code.context == &context),
          "not a kernel of the current context", CUDA_ERROR_INVALID_HANDLE);
  require(&stream->context == &context, "the stream is of another context", CUDA_ERROR_INVALID_HANDLE);
  const std::uint64_t threads = std::uint64_t{config.blockDimX} * config.blockDimY * config.blockDimZ;
  require(config.gridDimX > 0 && config.gridDimY > 0 && config.gridDimZ > 0 && threads > 0 && threads <= 1024,
          "the grid or the block is empty or too large");
  require((parameters == nullptr) != (extra == nullptr), "arguments must come in one of the two forms");

  ReplayArguments arguments{};
  if (parameters == nullptr) {
    std::memcpy(&arguments, &given(static_cast<const char*>(bufferIn(&given(extra)))), sizeof arguments);
  } else {
    for (const auto [offset, bytes] : kParameters) {
      std::memcpy(reinterpret_cast<char*>(&arguments) + offset, &given(static_cast<const char*>(*parameters++)), bytes);
    }
  }
  Work work = replayWork(code.name, arguments, context);
  work.priority = stream->priority;
  state.submit(*stream, std::move(work), state.machine.costs.launch);
}

}  // namespace

HUVM_CALL(cuModuleLoadData, void** module, const void* image) {
  require(image != nullptr, "the image is null");
  given(module) = add({Kind::kModule, &driver().current()});
}
HUVM_CALL(cuModuleLoadDataEx, void** module, const void* image, unsigned, int*, void**) {
  cuModuleLoadDataBody(module, image);
}
HUVM_CALL(cuModuleUnload, void* module) { unload(module, Kind::kModule); }
HUVM_CALL(cuModuleGetFunction, void** function, void* module, const char* name) {
  Code& code = codeOf(module, Kind::kModule);
  given(function) = lookUp(code, &given(name), code.context);
}

HUVM_CALL(cuLibraryLoadData, void** library, const void* image, int*, void**, unsigned, int*, void**, unsigned) {
  require(image != nullptr, "the image is null");
  given(library) = add({Kind::kLibrary, nullptr});
}
HUVM_CALL(cuLibraryUnload, void* library) { unload(library, Kind::kLibrary); }
HUVM_CALL(cuLibraryGetKernel, void** kernel, void* library, const char* name) {
  given(kernel) = lookUp(codeOf(library, Kind::kLibrary), &given(name), nullptr);
}
HUVM_CALL(cuKernelGetFunction, void** function, void* kernel) {
  const Code& code = codeOf(kernel, Kind::kKernel);
  given(function) = lookUp(*code.parent, code.name, &driver().current());
}

HUVM_CALL(cuFuncGetName, const char** name, void* function) { nameOf(function, Kind::kFunction, name); }
HUVM_CALL(cuKernelGetName, const char** name, void* kernel) { nameOf(kernel, Kind::kKernel, name); }
HUVM_CALL(cuFuncGetParamInfo, void* function, std::size_t index, std::size_t* offset, std::size_t* bytes) {
  describeParameter(function, Kind::kFunction, index, offset, bytes);
}
HUVM_CALL(cuKernelGetParamInfo, void* kernel, std::size_t index, std::size_t* offset, std::size_t* bytes) {
  describeParameter(kernel, Kind::kKernel, index, offset, bytes);
}

HUVM_STREAM_CALL(cuLaunchKernel, _ptsz, void* function, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX,
                 unsigned blockY, unsigned blockZ, unsigned sharedBytes, CUstream stream, void** parameters,
                 void** extra) {
  launch({gridX, gridY, gridZ, blockX, blockY, blockZ, sharedBytes, stream, nullptr, 0}, function, parameters, extra);
}

HUVM_STREAM_CALL(cuLaunchKernelEx, _ptsz, const CUlaunchConfig* config, void* function, void** parameters,
                 void** extra) {
  launch(given(config), function, parameters, extra);
}

}  // namespace huvm::emulator
