#include "intercept/modules.h"

#include <vector>

#include "intercept/kernels.h"
#include "intercept/process.h"

namespace huvm {
namespace {

void forgetRecipes() {
  Process& process = Process::get();
  if (!process.active || process.exiting) return;
  Lock lock(pagingMutex());
  for (const auto& context : std::vector(process.contexts())) {
    if (!context->steward().hasEnded()) context->arena().forgetKernels(lock);
  }
}

}  // namespace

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
