#pragma once

#include <cstdint>
#include <unordered_set>

#include "sight/buffers.h"

namespace huvm {

/// PyTorch's elementwise kernels take large structures, and leave most of them as the stack had them. A number there
/// beside the upper half of an old address reads as a pointer into any block, which no plan can foresee. But the true
/// pointers of these kernels are always aligned, and always valid. So a place in their arguments that has once pointed
/// at nothing holds only litter.
class Litter {
 public:
  /// To be safe it leaves what points at the very start of an allocation, as true pointers mostly do.
  void removeFrom(Launch& launch, Finder find) {
    if (launch.form != Form::elementwiseKernel) return;
    std::erase_if(launch.pointers, [&](const Pointer& pointer) {
      const std::uint64_t place = std::uint64_t{launch.code} << 32 | pointer.position;
      const Allocation* allocation = find(pointer.address).allocation;
      if (allocation == nullptr) return places_.insert(place), true;
      if (pointer.address == allocation->extent.address) return false;
      return pointer.position % sizeof(CUdeviceptr) != 0 || places_.contains(place);
    });
  }

 private:
  std::unordered_set<std::uint64_t> places_;
};

}  // namespace huvm
