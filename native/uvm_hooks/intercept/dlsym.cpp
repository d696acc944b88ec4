// The CUDA runtime, and most else, finds the driver's entry points with dlopen and dlsym.
#include <dlfcn.h>

#include "base/driver.h"
#include "intercept/hooks.h"

namespace huvm {
namespace {

void* lookUpHooked(void* handle, const char* name) {
  void* function = realDlsym()(handle, name);
  // The hook's own exports must not make it look as if the driver were loaded, or had a call that it lacks.
  const bool isOwn = function != nullptr && function == realDlsym()(RTLD_DEFAULT, name);
  if (isOwn && driverSymbol(name) == nullptr) function = realDlsym()(RTLD_NEXT, name);
  return hookFor(function, name);
}

}  // namespace

/// RTLD_NEXT is how another interposer reaches the driver from below the hook, and must not lead back up.
extern "C" [[gnu::used]] Dlsym huvmChooseDlsym(void* handle, const char* name) {
  return handle != RTLD_NEXT && isHooked(name) ? lookUpHooked : realDlsym();
}

}  // namespace huvm

// The C library's dlsym goes by its return address to see who is asking. Only a jump leaves that as it is.
asm(R"(
  .pushsection .text
  .globl dlsym
  .type dlsym, @function
dlsym:
  .cfi_startproc
  endbr64
  sub $24, %rsp
  .cfi_adjust_cfa_offset 24
  mov %rdi, (%rsp)
  mov %rsi, 8(%rsp)
  call huvmChooseDlsym
  mov (%rsp), %rdi
  mov 8(%rsp), %rsi
  add $24, %rsp
  .cfi_adjust_cfa_offset -24
  jmp *%rax
  .cfi_endproc
  .size dlsym, . - dlsym
  .popsection
)");
