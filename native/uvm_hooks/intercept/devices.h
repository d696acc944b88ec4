// Donors that CUDA_VISIBLE_DEVICES hides from the job are shown to the driver, and then hidden again.
#pragma once

#include "cuda/abi.h"

namespace huvm {

/// The job's own devices have the ordinals below this.
int visibleDevices();

CUresult init(CUresult (*real)(unsigned), unsigned flags);
CUresult deviceGetCount(CUresult (*real)(int*), int* count);
CUresult deviceGet(CUresult (*real)(CUdevice*, int), CUdevice* device, int ordinal);

}  // namespace huvm
