#include "intercept/names.h"

#include <cxxabi.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <memory>
#include <span>

namespace huvm {
namespace {

using Names = std::span<const std::string_view>;

// These are how names begin.
constexpr std::string_view kFamilies[] = {"nvjet_", "ampere_", "turing_", "volta_", "sm80_xmma_", "sm90_xmma_"};
constexpr std::string_view kOtherProducts[] = {"_ZN7cutlass7Kernel2I", "_Z23implicit_convolve_sgemm"};
constexpr std::string_view kStateless[] = {"_ZN2at",   "_ZN13pytorch_flash",     "_ZN8cublasLt",
                                           "cudnn_",   "_ZN17cutlass__5x_cudnn", "_ZN21cask_plugin__5x_cudnn",
                                           "_ZN5cudnn"};
/// What `torch.compile` generates. Its older versions call every kernel "triton_". A kernel that is written by hand
/// may reach an array from its end, or from another array, and a rerun could not take such a pointer along.
constexpr std::string_view kCompiled[] = {"triton_poi_", "triton_red_", "triton_per_", "triton_tem_"};
/// Those of PyTorch's that scatter, or add by atomics, have other names.
constexpr std::string_view kElementwise[] = {"_ZN2at6native29vectorized_elementwise_kernel",
                                             "_ZN2at6native27unrolled_elementwise_kernel",
                                             "_ZN2at6native18elementwise_kernel"};

/// These are parts of PyTorch's names, some of which begin with a namespace that changes from build to build.
constexpr std::string_view kNorms[] = {"batch_norm_transform_input_", "vectorized_layer_norm_kernel"};
/// The words for the order of a product's tiles.
constexpr std::string_view kOrders[] = {"h", "v", "coopA", "coopB", "ssched"};

bool beginsWithAny(std::string_view name, Names beginnings) {
  return std::ranges::any_of(beginnings, [&](std::string_view beginning) { return name.starts_with(beginning); });
}

bool isNative(std::string_view name) { return name.starts_with("_ZN2at6native"); }

bool declaresTable(const std::string& mangled) {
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

}  // namespace

Form formOf(std::string_view name) {
  const auto isPart = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  // What these write depends on values, as when gradients are clipped, and nothing is worth remaking from them.
  if (isNative(name) && isPart("multi_tensor_apply_kernel")) return Form::opaque;
  if (beginsWithAny(name, kElementwise)) return Form::elementwiseKernel;
  if (isNative(name) && std::ranges::any_of(kNorms, isPart)) return Form::normKernel;
  if (beginsWithAny(name, kFamilies) || beginsWithAny(name, kOtherProducts)) return Form::product;
  const bool isKnown = beginsWithAny(name, kStateless) || beginsWithAny(name, kCompiled) || name == "triton_";
  return isKnown ? Form::statelessKernel : Form::kernel;
}

std::optional<std::string> familyOf(std::string_view name) {
  if (!beginsWithAny(name, kFamilies)) return std::nullopt;
  std::string family;
  for (std::size_t begin = 0, end = 0; begin < name.size(); begin = end + 1) {
    end = std::min(name.find('_', begin), name.size());
    const std::string_view word = name.substr(begin, end - begin);
    if (std::ranges::count(kOrders, word) == 0) family.append(word).append("_");
  }
  std::erase_if(family, [](unsigned char letter) { return std::isdigit(letter) != 0; });
  return family;
}

bool mayTakeTable(const std::string& name) { return !isNative(name) || declaresTable(name); }

}  // namespace huvm
