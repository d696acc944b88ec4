// Batched copies. A batch that names more than the card can hold is served as several.
#pragma once

#include <functional>

#include "intercept/launches.h"

namespace huvm {

/// The arrays of cuMemcpyBatchAsync. `attributes[i]` holds for the copies from `firsts[i]` on.
struct CopyBatch {
  const CUdeviceptr* to;
  const CUdeviceptr* from;
  const std::size_t* sizes;
  std::size_t count;
  const CUmemcpyAttributes* attributes;
  const std::size_t* firsts;
  std::size_t attributeCount;
};

/// `enqueue` gives a batch to the driver, which puts the index of a bad copy in `failed`, if that is not null.
CUresult copyBatch(const CopyBatch& batch, CUstream stream, Kernel kind, std::size_t* failed,
                   const std::function<CUresult(const CopyBatch&)>& enqueue);

}  // namespace huvm
