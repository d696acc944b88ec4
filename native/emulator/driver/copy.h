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

enum class Form : std::uint8_t { kSync, kAsync };

void copy(Side to, Side from, Box box, Form form, CUstream handle);
/// `box.width` counts elements of `elementBytes`.
void fill(Side to, std::uint32_t value, std::size_t elementBytes, Box box, Form form, CUstream handle);

}  // namespace huvm::emulator
