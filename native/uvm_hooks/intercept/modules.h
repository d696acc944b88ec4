// Unloading the job's code.
#pragma once

#include "intercept/call.h"

namespace huvm {

CUresult unloadModule(Call call, CUmodule module);
CUresult unloadLibrary(Call call, const void* library);

}  // namespace huvm
