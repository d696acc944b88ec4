#include "intercept/modules.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <string_view>

#include "base/config.h"
#include "intercept/kernels.h"
#include "intercept/process.h"
#include "intercept/room.h"

namespace huvm {
namespace {

/// For an image that the driver has accepted. Only a cubin, which is what Triton and NVRTC make, can be seen to have no
/// variables.
bool isStateless(const char* image) {
  Elf64_Ehdr header;
  if (std::strncmp(image, ELFMAG, SELFMAG) != 0) return false;
  std::memcpy(&header, image, sizeof header);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_shstrndx >= header.e_shnum) return false;
  const auto section = [&](std::size_t index) {
    Elf64_Shdr found;
    std::memcpy(&found, image + header.e_shoff + index * header.e_shentsize, sizeof found);
    return found;
  };
  for (std::size_t index = 0; index < header.e_shnum; ++index) {
    const std::string_view name = image + section(header.e_shstrndx).sh_offset + section(index).sh_name;
    // The third bank holds `__constant__` variables, which the host can change.
    for (const char* variables : {"nv.global", "nv.constant3", "nv.constant.user"}) {
      if (name.find(variables) != std::string_view::npos) return false;
    }
  }
  return true;
}

bool isStatelessFile(const char* path) {
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return false;
  const off_t bytes = lseek(file, 0, SEEK_END);
  void* image = bytes > 0 ? mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
  close(file);
  if (image == MAP_FAILED) return false;
  const bool result = isStateless(static_cast<const char*>(image));
  munmap(image, bytes);
  return result;
}

void forgetRecipes() {
  Process& process = Process::get();
  if (!process.active || process.exiting) return;
  Lock lock(pagingMutex());
  for (const auto& context : std::vector(process.contexts())) {
    if (!context->steward().hasEnded()) context->arena().forgetKernels(lock);
  }
}

}  // namespace

CUresult loadModule(Call call, const CUmodule* module, const void* image) {
  check(withRoom(call));
  if (config().recompute && isStateless(static_cast<const char*>(image))) noteStateless(*module);
  return CUDA_SUCCESS;
}

CUresult loadModuleFile(Call call, const CUmodule* module, const char* path) {
  check(withRoom(call));
  if (config().recompute && isStatelessFile(path)) noteStateless(*module);
  return CUDA_SUCCESS;
}

CUresult unloadModule(Call call, CUmodule module) {
  forgetRecipes();
  forgetKernelsOfModule(module);
  return call();
}

CUresult unloadLibrary(Call call, const void* library) {
  forgetRecipes();
  forgetKernelsOfLibrary(library);
  return call();
}

}  // namespace huvm
