// Faults are caught here: each call that touches memory gets the blocks that it names before the driver sees it.
#pragma once

#include <initializer_list>

#include "intercept/call.h"
#include "intercept/kernels.h"
#include "intercept/process.h"

namespace huvm {

/// A launch that names nothing yet.
Launch launchOf(const Kernel& kernel);
/// Adds the addresses in `data`. Looks at every offset, since a packed struct can hold a pointer anywhere.
void scan(const void* data, std::size_t bytes, Launch& launch);
/// Called without the paging mutex.
Launch readArguments(CUfunction function, void** parameters, void** extra);

// Streams have been through explicitStream.
/// Makes the call once the launch's blocks are there. The stream must not be under capture.
CUresult serve(Launch launch, CUstream stream, Call call);
CUresult launchKernel(Call call, CUstream stream, CUfunction function, void** parameters, void** extra);
CUresult launchKernelEx(CUresult (*real)(const CUlaunchConfig*, CUfunction, void**, void**), bool perThread,
                        const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra);
/// For a call that takes its addresses as plain arguments.
CUresult touch(Call call, CUstream stream, const Kernel& kind, std::initializer_list<CUdeviceptr> addresses);
/// For a call that takes them in structs.
CUresult touchWithin(Call call, CUstream stream, const Kernel& kind, const void* structs, std::size_t bytes);
/// For a call whose addresses the hook does not read. It names every block.
CUresult touchAll(Call call, CUstream stream, const Kernel& kind);

}  // namespace huvm
