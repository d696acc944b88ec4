#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "cuda/abi.h"

namespace huvm {

/// What the hook knows of a kernel, or of a kind of copy. It lives as long as the process.
struct Kernel {
  std::uint32_t id;
  std::string name;
  /// False if the driver would not describe its parameters.
  bool readable;
  std::vector<std::size_t> parameterBytes;
  /// False for a copy or the like, which reaches only what it is given.
  bool followsPointers = true;
  /// NCCL puts its work in the arguments when that fits, and else in a queue in host memory.
  bool isCollective = false;
  /// It may not finish until the job has made some later launch.
  bool mayWait = false;
  /// One of its parameters points to pointers, to go by its name.
  bool takesTable = false;
  /// False if it is known to use no table that another kernel has built.
  bool inherits = true;
};

/// The first call for a handle asks the driver, which may load a module. So no other lock may be held.
const Kernel& describeKernel(CUfunction handle);
const Kernel& describeCall(const char* name, bool mayWait = false);
/// Graphs of the same kernels are one kind, and so share a trial.
const Kernel& describeGraph(std::vector<std::size_t> kernels);
/// After a module is unloaded, its handles may come to mean other kernels.
void forgetKernelHandles();

}  // namespace huvm
