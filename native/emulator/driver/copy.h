// All copies and memsets, as boxes of rows.
#pragma once

#include "emulator/driver/driver.h"

namespace huvm::emulator {

struct Box {
  std::size_t width, height = 1, depth = 1;
};

/// One side of a copy.
struct Side {
  CUdeviceptr address;
  /// The CU_MEMORYTYPE that the call claims for it.
  int type = CU_MEMORYTYPE_UNIFIED;
  std::size_t pitch = 0, slicePitch = 0;
  /// The context that a peer copy names for it.
  const Context* context = nullptr;
};

Side pitched(int type, const void* host, CUdeviceptr device, std::size_t offset, std::size_t pitch, std::size_t height);
Side targetOf(const CUDA_MEMCPY3D& copy);
Side sourceOf(const CUDA_MEMCPY3D& copy);

enum class Form : std::uint8_t { kSync, kAsync };

void copy(Side to, Side from, Box box, Form form, CUstream handle);
/// `box.width` counts elements of `elementBytes`.
void fill(Side to, std::uint32_t value, std::size_t elementBytes, Box box, Form form, CUstream handle);

/// Whether memory has to be mapped already, or only once the work runs.
enum class Check : std::uint8_t { kNow, kWhenItRuns };

Work nodeWork(const CUDA_MEMCPY3D& copy, const Context& context, Check check);
Work nodeWork(const CUDA_MEMSET_NODE_PARAMS& fill, const Context& context, Check check);

}  // namespace huvm::emulator
