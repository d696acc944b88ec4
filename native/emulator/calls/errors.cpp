#include "emulator/driver/entry.h"

namespace huvm::emulator {
namespace {

struct Description {
  CUresult code;
  const char* name;
  const char* text;
};

#define HUVM_DESCRIBE(code, text) \
  Description { code, #code, text }
constexpr std::array kDescriptions{
    HUVM_DESCRIBE(CUDA_SUCCESS, "no error"),
    HUVM_DESCRIBE(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    HUVM_DESCRIBE(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    HUVM_DESCRIBE(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    HUVM_DESCRIBE(CUDA_ERROR_DEINITIALIZED, "driver shutting down"),
    HUVM_DESCRIBE(CUDA_ERROR_DEVICE_UNAVAILABLE, "the device is busy or unavailable"),
    HUVM_DESCRIBE(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
    HUVM_DESCRIBE(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    HUVM_DESCRIBE(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    HUVM_DESCRIBE(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "peer access is not supported between these two devices"),
    HUVM_DESCRIBE(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    HUVM_DESCRIBE(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    HUVM_DESCRIBE(CUDA_ERROR_NOT_READY, "device not ready"),
    HUVM_DESCRIBE(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    HUVM_DESCRIBE(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"),
    HUVM_DESCRIBE(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED, "peer access has not been enabled"),
    HUVM_DESCRIBE(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context is destroyed"),
    HUVM_DESCRIBE(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "part of the memory range is already registered"),
    HUVM_DESCRIBE(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "the pointer is not to registered memory"),
    HUVM_DESCRIBE(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address"),
    HUVM_DESCRIBE(CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure"),
    HUVM_DESCRIBE(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    HUVM_DESCRIBE(CUDA_ERROR_UNKNOWN, "unknown error"),
};
#undef HUVM_DESCRIBE

void describe(CUresult code, const char* Description::*field, const char** answer) {
  const auto* found = std::ranges::find(kDescriptions, code, &Description::code);
  given(answer) = found != kDescriptions.end() ? found->*field : nullptr;
  require(*answer != nullptr, "unknown error code");
}

}  // namespace

HUVM_CALL_BEFORE_INIT(cuGetErrorName, CUresult code, const char** name) { describe(code, &Description::name, name); }
HUVM_CALL_BEFORE_INIT(cuGetErrorString, CUresult code, const char** text) { describe(code, &Description::text, text); }

}  // namespace huvm::emulator
