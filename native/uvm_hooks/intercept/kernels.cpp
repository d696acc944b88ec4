#include "intercept/kernels.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "base/driver.h"
#include "base/lock.h"
#include "intercept/names.h"

namespace huvm {
namespace {

/// A handle is a function of a module, or a kernel of a library.
struct Loaded {
  Kernel kernel;
  bool isFunction;
  /// The module or the library, or null if the driver does not say.
  const void* owner;
};

struct Catalogue {
  Mutex mutex{Rank::alone};
  std::unordered_map<CUfunction, Loaded> byHandle;
  std::map<std::tuple<std::string, bool, std::vector<std::size_t>>, Kind> kinds;
  std::map<std::set<std::uint32_t>, Kind> graphKinds;
  std::map<std::set<std::uint32_t>, std::uint32_t> graphCodes;
  std::uint32_t lastCode = 0;

  [[nodiscard]] std::uint32_t nextId() const { return static_cast<std::uint32_t>(kinds.size() + graphKinds.size()); }

  /// A kernel that is loaded again is of the same kind, so that the step still repeats.
  Kernel add(Kind kind) {
    kind.id = nextId();
    const std::optional<std::string> family = familyOf(kind.name);
    const std::uint32_t code = ++lastCode;
    if (family) kind.familyCode = code;
    return {&kinds.try_emplace({family.value_or(kind.name), kind.readable, kind.parameterBytes}, kind).first->second,
            code};
  }
};

Catalogue& catalogue() {
  static Catalogue& instance = *new Catalogue;
  return instance;
}

template <typename Handle>
Kind ask(Handle handle, CUresult (*getName)(const char**, Handle),
         CUresult (*getParameter)(Handle, std::size_t, std::size_t*, std::size_t*)) {
  Kind kind{.name = "unknown", .readable = false};
  std::size_t offset = 0;
  std::size_t bytes = 0;
  CUresult result = CUDA_SUCCESS;
  while ((result = getParameter(handle, kind.parameterBytes.size(), &offset, &bytes)) == CUDA_SUCCESS) {
    kind.parameterBytes.push_back(bytes);
  }
  // The driver gives CUDA_ERROR_INVALID_VALUE for the index after the last, and may for a handle of the other sort.
  if (result != CUDA_ERROR_INVALID_VALUE) return kind;
  const char* name = nullptr;
  const bool hasName = getName(&name, handle) == CUDA_SUCCESS && name != nullptr;
  if (hasName) kind.name = name;
  kind.isCollective = kind.name.find("nccl") != std::string::npos;
  // All ranks make their other collectives in one order, so those wait only for what came before.
  kind.mayWait = kind.isCollective && kind.name.find("SendRecv") != std::string::npos;
  kind.mayTakeTable = mayTakeTable(kind.name);
  kind.form = formOf(kind.name);
  kind.findLitter = litterFinderFor(kind.name, kind.parameterBytes);
  kind.readable = hasName || !kind.parameterBytes.empty();
  return kind;
}

const void* ownerOf(CUfunction handle, bool isFunction) {
  CUmodule module = nullptr;
  if (isFunction) return driver().funcGetModule(&module, handle) == CUDA_SUCCESS ? module : nullptr;
  // Driver 550 lacks it.
  static const auto getLibrary = reinterpret_cast<CUresult (*)(void**, CUfunction)>(driverSymbol("cuKernelGetLibrary"));
  void* library = nullptr;
  return getLibrary != nullptr && getLibrary(&library, handle) == CUDA_SUCCESS ? library : nullptr;
}

std::string listOf(const std::vector<Kernel>& kernels) {
  constexpr std::size_t kMostBytes = 2000;
  std::set<std::string_view> names;
  for (const Kernel kernel : kernels) names.insert(kernel.kind->name);
  std::string list;
  for (const std::string_view name : names) list.append(list.empty() ? "" : ", ").append(name);
  return list.size() <= kMostBytes ? list : list.substr(0, kMostBytes) + "...";
}

template <typename Predicate>
void forgetIf(const Predicate& matches) {
  const std::lock_guard lock(catalogue().mutex);
  std::erase_if(catalogue().byHandle, [&](const auto& entry) { return matches(entry.second); });
}

}  // namespace

Kernel describeKernel(CUfunction handle) {
  {
    const std::lock_guard lock(catalogue().mutex);
    const auto found = catalogue().byHandle.find(handle);
    if (found != catalogue().byHandle.end()) return found->second.kernel;
  }
  // A launch takes a CUfunction or a CUkernel, and only the driver can tell which this is.
  Kind kind = ask(handle, driver().funcGetName, driver().funcGetParamInfo);
  bool isFunction = true;
  if (kind.parameterBytes.empty()) {
    Kind other = ask(reinterpret_cast<CUkernel>(handle), driver().kernelGetName, driver().kernelGetParamInfo);
    if (other.readable) kind = std::move(other), isFunction = false;
  }
  const void* owner = ownerOf(handle, isFunction);
  const std::lock_guard lock(catalogue().mutex);
  const Kernel kernel = catalogue().add(std::move(kind));
  return catalogue().byHandle.try_emplace(handle, Loaded{kernel, isFunction, owner}).first->second.kernel;
}

Kernel describeCall(const char* name, bool mayWait) {
  const std::lock_guard lock(catalogue().mutex);
  return catalogue().add({.name = name, .followsPointers = false, .mayTakeTable = false, .mayWait = mayWait});
}

Kernel describeGraph(const std::vector<Kernel>& kernels) {
  std::set<std::uint32_t> ids;
  std::set<std::uint32_t> codes;
  for (const Kernel kernel : kernels) ids.insert(kernel.kind->id), codes.insert(kernel.code);
  Catalogue& known = catalogue();
  const std::lock_guard lock(known.mutex);
  const Kind& kind =
      known.graphKinds.try_emplace(ids, Kind{.id = known.nextId(), .name = "graph", .contents = listOf(kernels)})
          .first->second;
  std::uint32_t& code = known.graphCodes[codes];
  if (code == 0) code = ++known.lastCode;
  return {&kind, code};
}

void forgetKernelsOfModule(CUmodule module) {
  forgetIf(
      [&](const Loaded& loaded) { return loaded.isFunction && (loaded.owner == module || loaded.owner == nullptr); });
}

void forgetKernelsOfLibrary(const void* library) {
  // A library has a module in each context, and the driver does not say which those are.
  forgetIf(
      [&](const Loaded& loaded) { return loaded.isFunction || loaded.owner == library || loaded.owner == nullptr; });
}

void forgetAllKernels() {
  const std::lock_guard lock(catalogue().mutex);
  catalogue().byHandle.clear();
}

}  // namespace huvm
