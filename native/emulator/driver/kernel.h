// Finds kernels, and takes a launch's arguments from the program.
#pragma once

#include "emulator/driver/replay.h"

namespace huvm::emulator {

struct Parameter {
  std::size_t offset, bytes;
};
constexpr std::array<Parameter, 4> kParameters{{
    {offsetof(ReplayArguments, errors), sizeof(ReplayArguments::errors)},
    {offsetof(ReplayArguments, nanoseconds), sizeof(ReplayArguments::nanoseconds)},
    {offsetof(ReplayArguments, count), sizeof(ReplayArguments::count)},
    {offsetof(ReplayArguments, entries), sizeof(ReplayArguments::entries)},
}};

/// The handle of a function of `context`, or of a library's kernel if that is null.
void* lookUp(Code& parent, const std::string& name, Context* context);

/// A launch that has been checked, with its own copy of the arguments.
class Kernel {
 public:
  Kernel(const CUDA_KERNEL_NODE_PARAMS& launch, Context& context);

  [[nodiscard]] Work work(const Context& context) const { return replayWork(name_, arguments_, context); }
  /// The arguments are in the form in which they came, and point into this object.
  CUDA_KERNEL_NODE_PARAMS describe();

 private:
  CUDA_KERNEL_NODE_PARAMS launch_;
  std::string name_;
  ReplayArguments arguments_{};
  std::size_t argumentBytes_ = sizeof arguments_;
  std::array<void*, 5> pointers_{};
};

}  // namespace huvm::emulator
