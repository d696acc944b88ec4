// A job that needs nothing but libc and the driver. It says where it is, and then fills and checks 64 MiB of blocks
// until its input ends. Its exit status is 1 for a call that fails, and 2 for a wrong byte.
#include <gnu/libc-version.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

extern "C" {
int cuInit(unsigned);
int cuDevicePrimaryCtxRetain(void**, int);
int cuCtxSetCurrent(void*);
int cuMemAlloc_v2(size_t*, size_t);
int cuMemsetD8_v2(size_t, unsigned char, size_t);
int cuMemcpyDtoH_v2(void*, size_t, size_t);
}

int main() {
  printf("pid %d on glibc %s\n", getpid(), gnu_get_libc_version());
  fflush(stdout);
  void* context = nullptr;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
  size_t blocks[16];
  for (size_t& block : blocks) {
    if (cuMemAlloc_v2(&block, 4 << 20)) return 1;
  }
  pollfd input{0, POLLIN, 0};
  for (unsigned char round = 0; poll(&input, 1, 10) == 0; ++round) {
    unsigned char written = round;
    for (const size_t block : blocks) {
      if (cuMemsetD8_v2(block, ++written, 1)) return 1;
    }
    unsigned char expected = round;
    for (const size_t block : blocks) {
      unsigned char seen = 0;
      if (cuMemcpyDtoH_v2(&seen, block, 1)) return 1;
      if (seen != ++expected) return 2;
    }
  }
}
