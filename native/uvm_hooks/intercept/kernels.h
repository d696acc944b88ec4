#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "cuda/abi.h"
#include "intercept/litter.h"
#include "job/launch.h"

namespace huvm {

/// What the name and the parameters say of a kernel, or of a copy or the like. It lives as long as the process.
struct Kind {
  std::uint32_t id = 0;
  std::string name;
  /// False if the driver would not describe its parameters.
  bool readable = true;
  std::vector<std::size_t> parameterBytes{};
  /// False for a copy or the like, which reaches only what it is given.
  bool followsPointers = true;
  /// False if it is known to take no table, so that its buffers need no scan.
  bool mayTakeTable = true;
  /// NCCL puts its work in the arguments when that fits, and else in a queue in host memory.
  bool isCollective = false;
  /// It may not finish until the job has made some later launch.
  bool mayWait = false;
  /// As far as its name says.
  Form form = Form::kernel;
  LitterFinder findLitter{};
  /// The kernels of a family (intercept/names.h) are of one kind, and share the code of the first. It is 0 for any
  /// other.
  std::uint32_t familyCode = 0;
  /// For a graph: its kernels, for a message.
  std::string contents{};
};

/// A compiler at run time gives one name to many kernels, so each that is loaded has a `code` of its own.
struct Kernel {
  const Kind* kind;
  std::uint32_t code;
};

// No other lock may be held for these.
/// The first call for a handle asks the driver, which may load a module.
Kernel describeKernel(CUfunction handle);
Kernel describeCall(const char* name, bool mayWait = false);
/// Graphs of the same kernels are one kernel, and so share a trial.
Kernel describeGraph(const std::vector<Kernel>& kernels);

/// The handles of what is unloaded may come to mean other kernels.
void forgetKernelsOfModule(CUmodule module);
void forgetKernelsOfLibrary(const void* library);
void forgetAllKernels();

}  // namespace huvm
