// Reaches the driver in each way that programs do, and then forks. It prints whether each way led through the hook.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <initializer_list>

#include "calls.h"

namespace {

constexpr std::size_t kBytes = 24 << 20;
CUdeviceptr last;

const char* libraryOf(void* function) {
  Dl_info info{};
  return dladdr(function, &info) != 0 ? info.dli_fname : "";
}

void print(const char* way, void* function) { std::printf("\"%s\": \"%s\", ", way, libraryOf(function)); }

void* ask(decltype(&cuGetProcAddress_v2) getProcAddress, const char* name, int version, std::uint64_t flags = 0) {
  void* function = nullptr;
  getProcAddress(name, &function, version, flags, nullptr);
  return function;
}

int firstByte(CUdeviceptr address) {
  unsigned char value = 0;
  return cuMemcpyDtoH_v2(&value, address, 1) == CUDA_SUCCESS ? value : -1;
}

}  // namespace

int main() {
  // Registered before the hook's own handler, so it runs after that, as a static destructor does.
  std::atexit([] { std::printf("\"freeAtExit\": %d}\n", cuMemFree_v2(last)); });

  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* old = nullptr;
  cuGetProcAddress("cuMemAlloc", &old, 11030, 0);
  const auto itself =
      reinterpret_cast<decltype(&cuGetProcAddress_v2)>(ask(cuGetProcAddress_v2, "cuGetProcAddress", 12000));
  std::printf("{");
  print("linked", reinterpret_cast<void*>(cuMemAlloc_v2));
  print("dlsym", dlsym(driver, "cuMemAlloc_v2"));
  print("dlsymDefault", dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
  print("dlsymNext", dlsym(RTLD_NEXT, "cuMemAlloc_v2"));
  print("getProcAddress", old);
  print("getProcAddressV2", ask(cuGetProcAddress_v2, "cuMemAlloc", 12000));
  print("askedForItself", ask(itself, "cuMemAlloc", 12000));
  print("notHooked", ask(itself, "cuEventQuery", 12000));
  print("missing", dlsym(driver, "cuMemAlloc_v9"));
  void* perThread = ask(itself, "cuLaunchKernel", 12000, 2);
  std::printf("\"perThread\": %d, ", perThread == dlsym(RTLD_DEFAULT, "cuLaunchKernel_ptsz"));

  CUcontext context = nullptr;
  CUdeviceptr first = 0;
  cuInit(0);
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
  for (CUdeviceptr* address : {&first, &last}) {
    cuMemAlloc_v2(address, kBytes);
    cuMemsetD8_v2(*address, address == &first ? 1 : 2, 1);
  }
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    close(STDOUT_FILENO);
    std::exit(cuMemFree_v2(first));
  }
  int status = 0;
  waitpid(child, &status, 0);
  std::printf("\"child\": %d, \"bytes\": [%d, %d], ", WEXITSTATUS(status), firstByte(first), firstByte(last));
  return 7;
}
