// Finds the pointers in a call's arguments. None of this needs the paging mutex.
#pragma once

#include "arena/launch.h"
#include "intercept/kernels.h"

namespace huvm {

/// A launch that names nothing yet.
Launch launchOf(Kernel kernel);
/// The site of the argument byte at `offset`.
inline Site siteOf(Kernel kernel, std::size_t offset) { return Site{kernel.code} << 32 | offset << 1; }
/// Adds the addresses in `data`, which begins at `site`. Looks at every offset, since a packed struct can hold a
/// pointer anywhere.
void addPointers(const void* data, std::size_t bytes, Site site, Launch& launch);
Launch readArguments(Kernel kernel, void** parameters, void** extra, bool isNode = false);

/// The first byte of each end of a copy, or 0 for an array.
struct Ends {
  CUdeviceptr to;
  CUdeviceptr from;
};
Ends endsOf(const CUDA_MEMCPY3D& copy);

}  // namespace huvm
