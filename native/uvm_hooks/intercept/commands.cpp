#include "intercept/commands.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "base/driver.h"
#include "intercept/arguments.h"

namespace huvm {
namespace {

/// The attributes that a rerun can repeat. The others record events, hold addresses, or are newer than this list.
constexpr std::array kPlainAttributes{
    CU_LAUNCH_ATTRIBUTE_IGNORE,
    CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
    CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
    CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
    CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
    CU_LAUNCH_ATTRIBUTE_PRIORITY,
    CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP,
    CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
    CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION,
    CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
};

std::span<const CUlaunchAttribute> attributesOf(const CUlaunchConfig& config) {
  return {config.attrs, config.attrs != nullptr ? config.numAttrs : 0};
}

std::vector<char> pack(std::initializer_list<CUdeviceptr> addresses) {
  return {reinterpret_cast<const char*>(addresses.begin()), reinterpret_cast<const char*>(addresses.end())};
}

CUdeviceptr unpack(const char* arguments, std::size_t index) {
  CUdeviceptr address = 0;
  std::memcpy(&address, arguments + index * sizeof address, sizeof address);
  return address;
}

}  // namespace

CUresult launchAgain(const CUlaunchConfig& config, CUfunction function, void** parameters, void** extra) {
  const CUresult result = driver().launchKernelEx(&config, function, parameters, extra);
  if (result != CUDA_ERROR_INVALID_VALUE || config.sharedMemBytes == 0) return result;
  constexpr int kLimit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  const auto bytes = static_cast<int>(config.sharedMemBytes);
  CUdevice device = 0;
  if (driver().funcSetAttribute(function, kLimit, bytes) != CUDA_SUCCESS &&
      driver().ctxGetDevice(&device) == CUDA_SUCCESS) {
    driver().kernelSetAttribute(kLimit, bytes, reinterpret_cast<CUkernel>(function), device);
  }
  return driver().launchKernelEx(&config, function, parameters, extra);
}

Form KernelCall::form() const {
  const Kind& kind = *kernel.kind;
  if (kind.form == Form::opaque || kind.isCollective || !kind.readable || (parameters != nullptr && extra != nullptr))
    return Form::opaque;
  const auto isPlain = [](const CUlaunchAttribute& one) { return std::ranges::count(kPlainAttributes, one.id) > 0; };
  if (isCooperative || !std::ranges::all_of(attributesOf(config), isPlain)) return Form::kernel;
  return kind.form;
}

std::size_t KernelCall::elements() const {
  const Kind& kind = *kernel.kind;
  std::uint32_t count = 0;
  // PyTorch's elementwise kernels all take that count first.
  if (kind.form == Form::elementwiseKernel && parameters != nullptr && !kind.parameterBytes.empty() &&
      kind.parameterBytes.front() >= sizeof count) {
    std::memcpy(&count, parameters[0], sizeof count);
  }
  return count;
}

Command KernelCall::copy() const {
  Command command;
  if (kernel.kind->findLitter) command.litter = kernel.kind->findLitter(parameters, config);
  std::vector<std::size_t> positions;
  forEachArgument(*kernel.kind, parameters, extra, [&](const void* data, std::size_t bytes, std::size_t position) {
    positions.push_back(position);
    command.arguments.resize(position + bytes);
    if (data != nullptr) std::memcpy(command.arguments.data() + position, data, bytes);
  });
  // A rerun must not overlap the checksums around it.
  std::vector<CUlaunchAttribute> attributes;
  std::ranges::copy_if(attributesOf(config), std::back_inserter(attributes), [](const CUlaunchAttribute& one) {
    return one.id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  });
  command.enqueue = [function = function, config = config, attributes = std::move(attributes),
                     positions = std::move(positions), isBuffer = parameters == nullptr,
                     bytes = command.arguments.size()](char* arguments, CUstream stream) {
    CUlaunchConfig again = config;
    again.hStream = stream;
    again.attrs = attributes.empty() ? nullptr : const_cast<CUlaunchAttribute*>(attributes.data());
    again.numAttrs = attributes.size();
    if (isBuffer) {
      const auto key = [](std::uintptr_t value) { return reinterpret_cast<void*>(value); };
      void* buffer[] = {key(CU_LAUNCH_PARAM_BUFFER_POINTER), arguments, key(CU_LAUNCH_PARAM_BUFFER_SIZE),
                        const_cast<std::size_t*>(&bytes), key(CU_LAUNCH_PARAM_END)};
      return launchAgain(again, function, nullptr, buffer);
    }
    std::vector<void*> each(positions.size());
    std::ranges::transform(positions, each.begin(), [&](std::size_t position) { return arguments + position; });
    return launchAgain(again, function, each.data(), nullptr);
  };
  return command;
}

Command copyCommand(CUdeviceptr to, CUdeviceptr from, std::size_t bytes) {
  return {pack({to, from}), [bytes](const char* arguments, CUstream stream) {
            return driver().memcpyAsync(unpack(arguments, 0), unpack(arguments, 1), bytes, stream);
          }};
}

Command memsetCommand(CUdeviceptr to, unsigned char value, std::size_t bytes) {
  return {pack({to}), [value, bytes](const char* arguments, CUstream stream) {
            return driver().memsetD8Async(unpack(arguments, 0), value, bytes, stream);
          }};
}

}  // namespace huvm
