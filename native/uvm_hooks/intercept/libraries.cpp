#include "intercept/libraries.h"

#include <dlfcn.h>
#include <link.h>
#include <unwind.h>

#include <cstring>

namespace huvm {
namespace {

constexpr const char* kPyTorchAllocator = "libc10_cuda";

bool isIn(const char* library, const void* code) {
  Dl_info found{};
  return dladdr(code, &found) != 0 && found.dli_fname != nullptr && std::strstr(found.dli_fname, library) != nullptr;
}

}  // namespace

bool isNccl(const void* caller) { return isIn("libnccl", caller); }

bool isCalledByPyTorchAllocator() {
  struct Search {
    /// Enough for the hook's own frames and the CUDA runtime's.
    int framesLeft = 16;
    bool isFound = false;
  } search;
  const auto visit = [](_Unwind_Context* frame, void* state) {
    auto& [framesLeft, isFound] = *static_cast<Search*>(state);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    isFound = isIn(kPyTorchAllocator, reinterpret_cast<const void*>(_Unwind_GetIP(frame)));
    return isFound || --framesLeft == 0 ? _URC_END_OF_STACK : _URC_NO_REASON;
  };
  _Unwind_Backtrace(visit, &search);
  return search.isFound;
}

bool hasPyTorch() {
  const auto isAllocator = [](dl_phdr_info* library, std::size_t, void*) {
    return std::strstr(library->dlpi_name, kPyTorchAllocator) != nullptr ? 1 : 0;
  };
  return dl_iterate_phdr(isAllocator, nullptr) != 0;
}

}  // namespace huvm
