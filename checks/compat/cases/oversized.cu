// One kernel whose two arguments take 768 MiB.
#include "buffers.cuh"

int main() {
  constexpr size_t kCount = 96 << 20;
  const std::vector<unsigned*> buffers = makeBuffers(2, kCount);
  runSteps(buffers[0], 1 << 20, [&] { stirAll(buffers, kCount); });
  report(buffers[1], kCount, 0);
}
