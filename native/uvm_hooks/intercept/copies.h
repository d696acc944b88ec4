// Copies. Besides naming their ends, they can carry tables of pointers to the card and across it.
#pragma once

#include "intercept/launches.h"

namespace huvm {

CUresult upload(Call call, CUstream stream, Kernel kind, CUdeviceptr to, const void* from, std::size_t bytes);
CUresult download(Call call, CUstream stream, Kernel kind, void* to, CUdeviceptr from, std::size_t bytes);
CUresult copyOnCard(Call call, CUstream stream, Kernel kind, CUdeviceptr to, CUdeviceptr from, std::size_t bytes);
/// Either end may be on the host.
CUresult copyAny(Call call, CUstream stream, Kernel kind, CUdeviceptr to, CUdeviceptr from, std::size_t bytes);
CUresult copyShaped(Call call, CUstream stream, Kernel kind, const CUDA_MEMCPY3D* copy);
CUresult copyShaped(Call call, CUstream stream, Kernel kind, const CUDA_MEMCPY2D* copy);

}  // namespace huvm
