// Loading and unloading the job's code.
#pragma once

#include "intercept/call.h"

namespace huvm {

CUresult loadModule(Call call, const CUmodule* module, const void* image);
CUresult loadModuleFile(Call call, const CUmodule* module, const char* path);
CUresult unloadModule(Call call, CUmodule module);
CUresult unloadLibrary(Call call, const void* library);

}  // namespace huvm
