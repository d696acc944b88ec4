// Three threads, each of which works on its own default stream.
#include <thread>

#include "buffers.cuh"

int main() {
  constexpr size_t kCount = 8 << 20;
  const std::vector<unsigned*> groups[] = {makeBuffers(8, kCount), makeBuffers(8, kCount), makeBuffers(8, kCount)};
  check(cudaDeviceSynchronize());
  runSteps(groups[0][0], kCount, [&] {
    std::vector<std::jthread> threads;
    for (const auto& buffers : groups) {
      threads.emplace_back([&buffers] {
        for (int round = 0; round < 3; ++round) stirAll(buffers, kCount);
        check(cudaStreamSynchronize(nullptr));
      });
    }
  });
  for (const auto& buffers : groups) report(buffers[0], kCount, 0);
}
