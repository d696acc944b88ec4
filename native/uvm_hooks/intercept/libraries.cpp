#include "intercept/libraries.h"

#include <dlfcn.h>
#include <link.h>

#include <cstring>

namespace huvm {

bool isNccl(const void* caller) {
  Dl_info found{};
  return dladdr(caller, &found) != 0 && found.dli_fname != nullptr &&
         std::strstr(found.dli_fname, "libnccl") != nullptr;
}

bool hasPyTorch() {
  const auto isAllocator = [](dl_phdr_info* library, std::size_t, void*) {
    return std::strstr(library->dlpi_name, "libc10_cuda") != nullptr ? 1 : 0;
  };
  return dl_iterate_phdr(isAllocator, nullptr) != 0;
}

}  // namespace huvm
