#pragma once

#include "emulator/driver/driver.h"

namespace huvm::emulator {

/// How queued work uses memory.
struct Use {
  const Context& context;
  /// The CU_MEM_ACCESS_FLAGS that it needs.
  int needs;
  /// The driver finds a way to copy any allocation, if need be through the host. Only mappings need access for that.
  bool isCopy;

  [[nodiscard]] bool allowed(const Region& region) const {
    return (isCopy && region.kind != Region::Kind::kMap) || (Driver::accessOf(region, context) & needs) == needs;
  }
};

/// Translates a range at the moment when work executes, and calls visit(memory, offset in it, bytes) for each part.
template <typename Visit>
void touch(const Use& use, CUdeviceptr address, std::size_t bytes, Visit visit) {
  Driver& state = driver();
  const std::size_t done =
      state.addresses.walk(address, bytes, [&](Region& region, std::size_t offset, std::size_t part) {
        const CUdeviceptr at = region.address + offset;
        if (!use.allowed(region)) throw Refusal{CUDA_ERROR_ILLEGAL_ADDRESS, "the device has no access to it", at};
        if (state.isLost(region.memory->place)) throw Refusal{CUDA_ERROR_LAUNCH_FAILED, "its GPU is lost", at};
        visit(*region.memory, offset, part);
      });
  if (done < bytes) throw Refusal{CUDA_ERROR_ILLEGAL_ADDRESS, "it is not mapped", address + done};
}

}  // namespace huvm::emulator
