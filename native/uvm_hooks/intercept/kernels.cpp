#include "intercept/kernels.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <unordered_map>

#include "base/driver.h"

namespace huvm {
namespace {

struct Table {
  std::mutex mutex;
  std::unordered_map<CUfunction, const Kernel*> byHandle;
  std::map<std::tuple<std::string, bool, std::vector<std::size_t>>, Kernel> byShape;
};

Table& table() {
  static Table& instance = *new Table;
  return instance;
}

/// A kernel that is loaded again keeps its id, so that the step still repeats.
const Kernel& intern(Kernel kernel) {
  const std::lock_guard lock(table().mutex);
  kernel.id = static_cast<std::uint32_t>(table().byShape.size());
  return table().byShape.try_emplace({kernel.name, kernel.readable, kernel.parameterBytes}, kernel).first->second;
}

bool takesTable(const std::string& mangled) {
  const std::unique_ptr<char, void (*)(void*)> text(abi::__cxa_demangle(mangled.c_str(), nullptr, nullptr, nullptr),
                                                    std::free);
  const std::string_view name = text ? text.get() : "";
  // The parameters are in the last brackets. Template arguments may hold those of other functions.
  std::size_t open = name.size();
  for (int depth = 0; open > 0;) {
    const char letter = name[--open];
    depth += static_cast<int>(letter == ')') - static_cast<int>(letter == '(');
    if (depth == 0) break;
  }
  return name.find("**", open) != std::string::npos || name.find("* const*", open) != std::string::npos;
}

template <typename Handle>
Kernel ask(Handle handle, CUresult (*getName)(const char**, Handle),
           CUresult (*getParameter)(Handle, std::size_t, std::size_t*, std::size_t*)) {
  Kernel kernel{0, "unknown", false, {}};
  std::size_t offset = 0;
  std::size_t bytes = 0;
  CUresult result = CUDA_SUCCESS;
  while ((result = getParameter(handle, kernel.parameterBytes.size(), &offset, &bytes)) == CUDA_SUCCESS) {
    kernel.parameterBytes.push_back(bytes);
  }
  // That is the answer for the index after the last, and may be the answer for a handle of the other kind.
  if (result != CUDA_ERROR_INVALID_VALUE) return kernel;
  const char* name = nullptr;
  const bool named = getName(&name, handle) == CUDA_SUCCESS && name != nullptr;
  if (named) kernel.name = name;
  kernel.isCollective = kernel.name.find("nccl") != std::string::npos;
  // All ranks make their other collectives in one order, so those wait only for what came before.
  kernel.mayWait = kernel.isCollective && kernel.name.find("SendRecv") != std::string::npos;
  kernel.takesTable = takesTable(kernel.name);
  // PyTorch's own kernels declare their tables. They share small tensors all the time, such as a norm's statistics.
  kernel.inherits = kernel.takesTable || !kernel.name.starts_with("_ZN2at6native");
  kernel.readable = named || !kernel.parameterBytes.empty();
  return kernel;
}

}  // namespace

const Kernel& describeKernel(CUfunction handle) {
  {
    const std::lock_guard lock(table().mutex);
    const auto found = table().byHandle.find(handle);
    if (found != table().byHandle.end()) return *found->second;
  }
  // A launch takes a CUfunction or a CUkernel, and only the driver can tell which this is.
  Kernel asked = ask(handle, driver().funcGetName, driver().funcGetParamInfo);
  if (asked.parameterBytes.empty()) {
    Kernel other = ask(reinterpret_cast<CUkernel>(handle), driver().kernelGetName, driver().kernelGetParamInfo);
    if (other.readable) asked = std::move(other);
  }
  const Kernel& kernel = intern(std::move(asked));
  const std::lock_guard lock(table().mutex);
  table().byHandle[handle] = &kernel;
  return kernel;
}

const Kernel& describeCall(const char* name, bool mayWait) {
  return intern({0, name, true, {}, false, false, mayWait});
}

const Kernel& describeGraph(std::vector<std::size_t> kernels) {
  std::ranges::sort(kernels);
  kernels.erase(std::unique(kernels.begin(), kernels.end()), kernels.end());
  // The ids stand in for the sizes of parameters, since those tell kernels of one name apart.
  return intern({0, "graph", true, std::move(kernels)});
}

void forgetKernelHandles() {
  const std::lock_guard lock(table().mutex);
  table().byHandle.clear();
}

}  // namespace huvm
