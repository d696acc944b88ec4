// A kernel that reaches its buffers only through pointers that another kernel wrote long before.
#include "buffers.cuh"

constexpr int kBuffers = 48;
constexpr size_t kCount = 4 << 20;

struct Node {
  Node* next;
  const unsigned* words;
};

__global__ void linkNode(Node* node, Node* next, const unsigned* words) { *node = {next, words}; }

__global__ void chasePointers(unsigned* sums, const Node* first) {
  EACH(at, kCount) {
    for (const Node* node = first; node != nullptr; node = node->next) sums[at] += node->words[at];
  }
}

int main() {
  const std::vector<unsigned*> buffers = makeBuffers(kBuffers, kCount);
  unsigned* sums = makeBuffers(1, kCount)[0];
  Node* nodes = nullptr;
  check(cudaMalloc(&nodes, kBuffers * sizeof(Node)));
  for (int index = 0; index < kBuffers; ++index) {
    linkNode<<<1, 1>>>(nodes + index, index + 1 < kBuffers ? nodes + index + 1 : nullptr, buffers[index]);
  }
  runSteps(sums, kCount, [&] {
    stirAll(buffers, kCount);
    stirAll(buffers, kCount);
    chasePointers<<<kBlocks, kThreads>>>(sums, nodes);
  });
}
