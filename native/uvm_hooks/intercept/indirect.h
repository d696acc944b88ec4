// Calls that give a kernel a way to blocks that its arguments do not point to.
#pragma once

#include "intercept/call.h"

namespace huvm {

/// A kernel is given a texture's handle, not its address. So every kernel names its memory, for as long as it lives.
CUresult createTexture(Call call, const std::uint64_t* texture, const void* resource);
CUresult destroyTexture(Call call, std::uint64_t texture);

/// A kernel can read a table straight from pinned host memory, as MAGMA's batched routines do under PyTorch.
CUresult pinHost(Call call, void* const* address, std::size_t bytes, bool cached);
CUresult unpinHost(Call call, const void* address);

}  // namespace huvm
