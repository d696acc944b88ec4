// Saves scattered pages of many buffers with one batched copy, and restores them with another, as a KV cache does.
#include "buffers.cuh"

constexpr size_t kBuffers = 24;
constexpr size_t kCount = 8 << 20;
constexpr size_t kPageWords = 8 << 10;
constexpr size_t kPages = 16 * kBuffers;

void copyPages(std::vector<void*>& targets, std::vector<void*>& sources) {
  std::vector<size_t> bytes(kPages, kPageWords * sizeof(unsigned));
  cudaMemcpyAttributes attributes{.srcAccessOrder = cudaMemcpySrcAccessOrderStream};
  size_t first = 0;
  check(cudaMemcpyBatchAsync(targets.data(), sources.data(), bytes.data(), kPages, &attributes, &first, 1,
                             cudaStreamPerThread));
}

int main() {
  const std::vector<unsigned*> buffers = makeBuffers(kBuffers, kCount);
  unsigned* pinned = nullptr;
  check(cudaMallocHost(&pinned, kPages * kPageWords * sizeof(unsigned)));
  size_t round = 0;
  unsigned seed = kBuffers;
  runSteps(buffers[0], kCount, [&] {
    std::vector<void*> onCard, onHost;
    for (size_t page = 0; page < kPages; ++page) {
      onCard.push_back(buffers[page % kBuffers] + (page / kBuffers * 59 + round) * kPageWords);
      onHost.push_back(pinned + page * kPageWords);
    }
    ++round;
    copyPages(onHost, onCard);
    for (unsigned* buffer : buffers) fill<<<kBlocks, kThreads>>>(buffer, kCount, ++seed);
    copyPages(onCard, onHost);
  });
  for (const unsigned* buffer : buffers) report(buffer, kCount, 0);
}
