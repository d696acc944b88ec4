// Kernels whose pointers huvm cannot see. It must stop them.
#include <cstdint>
#include <string>

#include "buffers.cuh"

constexpr int kBuffers = 48;
constexpr size_t kCount = 4 << 20;

__device__ const unsigned* remembered;

__global__ void remember(const unsigned* words) { remembered = words; }

__global__ void addRemembered(unsigned* sums) {
  EACH(at, kCount) sums[at] += remembered[at];
}

__global__ void buildTable(const unsigned** table, const unsigned* words) { *table = words ? words : remembered; }

__global__ void addFromTable(unsigned* sums, const unsigned* const* table) {
  EACH(at, kCount) sums[at] += (*table)[at];
}

int main(int, char** arguments) {
  const std::vector<unsigned*> buffers = makeBuffers(kBuffers, kCount);
  unsigned* sums = makeBuffers(1, kCount)[0];
  remember<<<1, 1>>>(buffers[0]);
  int steps = 0;
  runSteps(sums, kCount, [&] {
    stirAll(buffers, kCount);
    if (arguments[1] == std::string("variable")) return addRemembered<<<kBlocks, kThreads>>>(sums);
    // The table is as huvm expects, until long after the kernel's trial.
    const unsigned** table = nullptr;
    check(cudaMallocAsync(&table, sizeof *table, cudaStreamPerThread));
    buildTable<<<1, 1>>>(table, ++steps < 7 ? buffers[steps] : nullptr);
    addFromTable<<<kBlocks, kThreads>>>(sums, table);
    check(cudaFreeAsync(table, cudaStreamPerThread));
  });
}
