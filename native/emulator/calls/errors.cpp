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
    HUVM_DESCRIBE(CUDA_ERROR_ILLEGAL_STATE, "the operation cannot be performed in the present state"),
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
    HUVM_DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "operation not permitted when stream is capturing"),
    HUVM_DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "operation failed due to a previous error during capture"),
    HUVM_DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_MERGE, "operation would merge separate captures"),
    HUVM_DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture did not begin in this stream"),
    HUVM_DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "capturing stream has unjoined work"),
    HUVM_DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "dependency created on uncaptured work in another stream"),
    HUVM_DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capturing stream"),
    HUVM_DESCRIBE(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capturing stream"),
    HUVM_DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread"),
    HUVM_DESCRIBE(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, "the graph differs too much for an update"),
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
