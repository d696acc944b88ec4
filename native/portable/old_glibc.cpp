// The linker binds each call to its newest version, which an older glibc lacks. The private definitions here come
// first, also for the calls that the static libstdc++ and libgcc make. test/deploy/glibc.test.ts names any that is
// missing.
#include <dlfcn.h>
#include <link.h>

#include <span>

// A jump leaves the arguments and the return address alone, so one macro serves every signature. The old `stat` calls
// take the version of its structure first.
asm(R"(
  .macro forward name, target, version, first=""
  .pushsection .text.\name, "ax", @progbits
  .globl \name
  .hidden \name
  .type \name, @function
  .symver old_\name, \target@GLIBC_\version
\name:
  endbr64
  \first
  jmp old_\name@PLT
  .popsection
  .endm

  .irp name, dladdr, dlclose, dlerror, dlopen, dlvsym, exp, fmod, log, pow, __pthread_key_create
  forward \name, \name, 2.2.5
  .endr
  .irp name, create, detach, getspecific, join, key_create, key_delete, mutex_trylock, once, setspecific, sigmask
  forward pthread_\name, pthread_\name, 2.2.5
  .endr
  forward pthread_setname_np, pthread_setname_np, 2.12
  .irp name, strtol, strtoll, strtoul, strtoull
  forward __isoc23_\name, \name, 2.2.5
  .endr
  forward __isoc23_sscanf, __isoc99_sscanf, 2.7
  .irp name, stat, stat64
  forward f\name, __fx\name, 2.2.5, "mov %rsi, %rdx; mov %edi, %esi; mov $1, %edi"
  forward \name, __x\name, 2.2.5, "mov %rsi, %rdx; mov %rdi, %rsi; mov $1, %edi"
  .endr
)");

/// While this is false, libstdc++ takes its thread-safe paths.
asm(R"(
  .pushsection .rodata
  .globl __libc_single_threaded
  .hidden __libc_single_threaded
__libc_single_threaded:
  .byte 0
  .popsection
)");

#if __GLIBC_PREREQ(2, 35)
asm(".hidden _dl_find_object");

/// How the unwinder finds the tables for an address. It reads nothing else of the result.
extern "C" int _dl_find_object(void* address, dl_find_object* result) noexcept {
  *result = {};
  result->dlfo_map_start = address;
  const auto visit = [](dl_phdr_info* object, std::size_t, void* data) -> int {
    auto& found = *static_cast<dl_find_object*>(data);
    const auto offset = reinterpret_cast<ElfW(Addr)>(found.dlfo_map_start) - object->dlpi_addr;
    bool inside = false;
    found.dlfo_eh_frame = nullptr;
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      inside |= segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz;
      if (segment.p_type == PT_GNU_EH_FRAME)
        found.dlfo_eh_frame = reinterpret_cast<void*>(object->dlpi_addr + segment.p_vaddr);
    }
    return inside ? 1 : 0;
  };
  return dl_iterate_phdr(visit, result) != 0 ? 0 : -1;
}
#endif
