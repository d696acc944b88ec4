#pragma once

#include "emulator/abi.h"

namespace huvm::emulator {

/// Thrown inside the emulator. It becomes a call's result, or for queued work the sticky error of its context.
struct Refusal {
  CUresult code;
  const char* reason;
  CUdeviceptr address = 0;
};

inline void require(bool condition, const char* reason, CUresult code = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw Refusal{code, reason};
}

/// What a pointer argument points to.
template <typename T>
T& given(T* argument) {
  if (argument == nullptr) throw Refusal{CUDA_ERROR_INVALID_VALUE, "a pointer argument is null"};
  return *argument;
}

/// Writes one line to stderr.
void say(const char* format, ...) __attribute__((format(printf, 1, 2)));

}  // namespace huvm::emulator
