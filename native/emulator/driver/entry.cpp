#include "emulator/driver/entry.h"

#include <pthread.h>

#include <string_view>

namespace huvm::emulator {
namespace {

std::atomic<bool> forked = false;

std::map<std::string, void*>& calls() {
  static auto& table = *new std::map<std::string, void*>;
  return table;
}

void injectFailure(std::string_view symbol) {
  for (Options::Failure& failure : driver().machine.options.failures) {
    if (symbol.substr(0, symbol.find('_')) != failure.call) continue;
    ++failure.calls;
    require(failure.onwards ? failure.calls < failure.nth : failure.calls != failure.nth, "failed on request",
            failure.error);
  }
}

/// The CUDA version from which a name means this symbol. For all other suffixes that was before any that huvm supports.
int firstVersionOf(std::string_view symbol) {
  static constexpr std::array<std::pair<std::string_view, int>, 18> kVersions{{
      {"cuCtxCreate_v3", 11040},
      {"cuCtxCreate_v4", 12050},
      {"cuCtxGetDevice_v2", 13000},
      {"cuCtxSynchronize_v2", 13000},
      {"cuDeviceGetUuid_v2", 11040},
      {"cuEventElapsedTime_v2", 12080},
      {"cuGetProcAddress_v2", 12000},
      {"cuGraphAddKernelNode_v2", 12000},
      {"cuGraphExecKernelNodeSetParams_v2", 12000},
      {"cuGraphExecUpdate_v2", 12000},
      {"cuGraphGetEdges_v2", 12030},
      {"cuGraphKernelNodeGetParams_v2", 12000},
      {"cuMemcpyBatchAsync_v2", 13000},
      {"cuStreamGetCaptureInfo_v3", 12030},
      {"cuStreamGetCtx_v2", 12050},
      {"cuStreamWaitValue32_v2", 11070},
      {"cuStreamWriteValue32_v2", 11070},
      {"cuStreamWriteValue64_v2", 11070},
  }};
  for (const auto& [name, version] : kVersions) {
    if (name == symbol) return version;
  }
  return 0;
}

void* findCall(const char* name, int version, std::uint64_t flags) {
  require(name != nullptr && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, "no name, or unknown flags");
  if (std::string_view(name).find('_') != std::string_view::npos) return nullptr;
  for (const char* revision : {"_v4", "_v3", "_v2", ""}) {
    const std::string symbol = std::string(name) + revision;
    if (!calls().contains(symbol) || version < firstVersionOf(symbol)) continue;
    for (const char* suffix : {"_ptds", "_ptsz"}) {
      const auto variant = calls().find(symbol + suffix);
      if (flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM && variant != calls().end()) return variant->second;
    }
    return calls()[symbol];
  }
  return nullptr;
}

}  // namespace

bool enrol(const char* symbol, void* function) noexcept { return calls().emplace(symbol, function).second; }

CUresult enter(const char* symbol, Variant variant, CUresult (*body)(void*), void* arguments) noexcept {
  // As with the real driver. The lock may be held by a thread that the child does not have.
  if (forked) return CUDA_ERROR_NOT_INITIALIZED;
  try {
    Driver& state = driver();
    const std::lock_guard lock(state.mutex);
    try {
      injectFailure(symbol);
      if (variant != Variant::kBeforeInit) {
        require(state.initResult == CUDA_SUCCESS, "cuInit has not succeeded", CUDA_ERROR_NOT_INITIALIZED);
        state.noticeLosses();
      }
      thisThread().perThreadStream = variant == Variant::kPerThreadStream;
      return body(arguments);
    } catch (const Refusal& refusal) {
      if (state.machine.options.explain) say("%s returns %d: %s", symbol, refusal.code, refusal.reason);
      return refusal.code;
    }
  } catch (const std::exception& error) {
    say("%s: %s", symbol, error.what());
    return CUDA_ERROR_UNKNOWN;
  }
}

HUVM_CALL_BEFORE_INIT(cuInit, unsigned flags) {
  require(flags == 0, "flags must be 0");
  if (!driver().initResult) {
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    driver().init();
  }
  const CUresult result = driver().initResult.value_or(CUDA_ERROR_UNKNOWN);
  require(result == CUDA_SUCCESS, "CUDA_VISIBLE_DEVICES names no GPU, or one twice", result);
}

HUVM_CALL_BEFORE_INIT(cuDriverGetVersion, int* version) { given(version) = driver().machine.cudaVersion; }

HUVM_CALL_BEFORE_INIT(cuGetProcAddress, const char* name, void** function, int version, std::uint64_t flags) {
  given(function) = findCall(name, version, flags);
  require(*function != nullptr, "the emulator has no such call", CUDA_ERROR_NOT_FOUND);
}

HUVM_CALL_BEFORE_INIT(cuGetProcAddress_v2, const char* name, void** function, int version, std::uint64_t flags,
                      int* notFound) {
  given(function) = findCall(name, version, flags);
  if (notFound != nullptr) *notFound = *function == nullptr ? 1 : 0;
}

}  // namespace huvm::emulator
