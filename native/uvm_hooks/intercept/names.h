// What a kernel's name says of it. Only the kernels of PyTorch, cuBLAS, cuDNN and NCCL are known in this way.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "job/launch.h"

namespace huvm {

Form formOf(std::string_view name);

/// cuBLAS and cuDNN generate thousands of kernels from one source, which differ only in the size and the order of
/// their tiles. A job whose sizes vary meets new ones for hundreds of steps, and cannot afford a trial for each. This
/// gives the name without those words, or nothing for a kernel of no such family.
std::optional<std::string> familyOf(std::string_view name);

/// PyTorch's own kernels declare their tables of pointers in their parameters. Any other kernel may take one.
bool mayTakeTable(const std::string& name);

}  // namespace huvm
