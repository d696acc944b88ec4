#include "base/driver.h"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>

#include "base/log.h"

namespace huvm {
namespace {

void* required(const char* name) {
  void* function = driverSymbol(name);
  if (function != nullptr) return function;
  say("the NVIDIA driver has no %s: huvm needs driver 550 or later", name);
  _exit(2);
}

}  // namespace

Dlsym realDlsym() {
  // Every x86-64 glibc has this version of the symbol.
  static const auto function = reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5"));
  return function;
}

void* driverSymbol(const char* name) {
  static std::atomic<void*> library{nullptr};
  if (library == nullptr) library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  void* function = library != nullptr ? realDlsym()(library, name) : nullptr;
  if (function == nullptr) dlerror();  // The job must not find the hook's failure there.
  return function;
}

const Driver& driver() {
#define HUVM_LOAD(member, symbol, parameters) reinterpret_cast<decltype(Driver::member)>(required(#symbol)),
  static const Driver table{HUVM_DRIVER_CALLS(HUVM_LOAD)};
#undef HUVM_LOAD
  return table;
}

CUcontext currentContext() {
  CUcontext context = nullptr;
  driver().ctxGetCurrent(&context);
  return context;
}

InContext::InContext(CUcontext context) : pushed_(currentContext() != context) {
  if (pushed_) check(driver().ctxPushCurrent(context));
}

InContext::~InContext() {
  CUcontext popped = nullptr;
  if (pushed_) driver().ctxPopCurrent(&popped);
}

}  // namespace huvm
