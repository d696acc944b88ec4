// Memory that the job maps itself, as PyTorch does with expandable_segments. A launch does not show how much of it is
// used, and the job may map it twice or share it. So it never moves: it is on the card while the budget lasts, and
// after that on the host, where the job uses it over the link.
#pragma once

#include <cstddef>

#include "intercept/call.h"

namespace huvm {

using Create = CUresult (*)(CUmemGenericAllocationHandle*, std::size_t, const CUmemAllocationProp*, std::uint64_t);

CUresult createFixed(Create real, CUmemGenericAllocationHandle* handle, std::size_t bytes,
                     const CUmemAllocationProp* properties, std::uint64_t flags);
// It counts for as long as the driver keeps it, which is while the job has a handle or a mapping.
CUresult retainFixed(Call call, const CUmemGenericAllocationHandle* handle, const void* address);
CUresult releaseFixed(Call call, CUmemGenericAllocationHandle handle);
CUresult mapFixed(Call call, CUdeviceptr address, CUmemGenericAllocationHandle handle);
CUresult unmapFixed(Call call, CUdeviceptr address, std::size_t bytes);

}  // namespace huvm
