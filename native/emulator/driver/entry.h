// Turns a function body into an exported driver call:
//
//   HUVM_CALL(cuMemFree_v2, CUdeviceptr address) { ... }
//
// The body runs under the driver's lock, and fails by throwing a Refusal.
#pragma once

#include <type_traits>

#include "emulator/driver/driver.h"

namespace huvm::emulator {

enum class Variant : std::uint8_t { kPlain, kPerThreadStream, kBeforeInit };

/// Does all that surrounds a call: the lock, injected failures, and turning exceptions into results.
CUresult enter(const char* symbol, Variant variant, CUresult (*body)(void*), void* arguments) noexcept;

/// Makes a call known to cuGetProcAddress.
bool enrol(const char* symbol, void* function) noexcept;

template <auto kBody, const char* kSymbol, Variant kVariant>
struct Entry;

template <typename Result, typename... Arguments, Result (*kBody)(Arguments...), const char* kSymbol, Variant kVariant>
struct Entry<kBody, kSymbol, kVariant> {
  static CUresult call(Arguments... arguments) {
    auto bound = [&]() -> CUresult {
      if constexpr (std::is_void_v<Result>) {
        kBody(arguments...);
        return CUDA_SUCCESS;
      } else {
        return kBody(arguments...);
      }
    };
    return enter(
        kSymbol, kVariant, [](void* closure) { return (*static_cast<decltype(bound)*>(closure))(); }, &bound);
  }
};

}  // namespace huvm::emulator

// A template's instance cannot be given a C name, so the symbol is an indirect function that resolves to it.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define HUVM_EXPORT(symbol, body, variant)                                                      \
  constexpr char symbol##Text[] = #symbol;                                                      \
  using symbol##Entry = Entry<body, symbol##Text, Variant::variant>;                            \
  extern "C" [[gnu::no_sanitize("thread")]] decltype(&symbol##Entry::call) symbol##Resolver() { \
    return symbol##Entry::call;                                                                 \
  }                                                                                             \
  extern "C" __attribute__((visibility("default"), ifunc(#symbol "Resolver")))                  \
  std::remove_pointer_t<decltype(&symbol##Entry::call)>                                         \
      symbol;                                                                                   \
  [[maybe_unused]] const bool symbol##Enrolled = enrol(#symbol, reinterpret_cast<void*>(symbol##Entry::call))

#define HUVM_DEFINE(Result, symbol, variant, ...) \
  static Result symbol##Body(__VA_ARGS__);        \
  HUVM_EXPORT(symbol, symbol##Body, variant);     \
  static Result symbol##Body(__VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses)

#define HUVM_CALL(symbol, ...) HUVM_DEFINE(void, symbol, kPlain, __VA_ARGS__)
/// A call whose body returns its result, because "not ready" is too common to throw.
#define HUVM_QUERY(symbol, ...) HUVM_DEFINE(CUresult, symbol, kPlain, __VA_ARGS__)
#define HUVM_CALL_BEFORE_INIT(symbol, ...) HUVM_DEFINE(void, symbol, kBeforeInit, __VA_ARGS__)
/// Another name for a call that is defined above.
#define HUVM_ALIAS(alias, symbol) HUVM_EXPORT(alias, symbol##Body, kPlain)
/// The variant of a call above in which the null stream is the thread's own. `suffix` is _ptds or _ptsz.
#define HUVM_PER_THREAD(symbol, suffix) HUVM_EXPORT(symbol##suffix, symbol##Body, kPerThreadStream)
/// A call together with that variant.
#define HUVM_STREAM_CALL(symbol, suffix, ...) \
  static void symbol##Body(__VA_ARGS__);      \
  HUVM_PER_THREAD(symbol, suffix);            \
  HUVM_CALL(symbol, __VA_ARGS__)
