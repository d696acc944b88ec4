// A graph that is built node by node, and pointed at other buffers before each launch.
#include "buffers.cuh"

constexpr int kBuffers = 48;
constexpr size_t kCount = 4 << 20;
constexpr size_t kBytes = kCount * sizeof(unsigned);

int main() {
  const std::vector<unsigned*> buffers = makeBuffers(kBuffers, kCount);
  unsigned* scratch = makeBuffers(1, kCount)[0];
  unsigned* target = buffers[0];
  size_t count = kCount;
  void* arguments[] = {&target, &scratch, &count};
  const cudaKernelNodeParams stirring{reinterpret_cast<void*>(stir), kBlocks, kThreads, 0, arguments, nullptr};
  const cudaMemsetParams stamping{scratch, 0, 7, sizeof(unsigned), 1024, 1};

  cudaGraph_t graph = nullptr;
  cudaGraphNode_t copy = nullptr;
  cudaGraphNode_t stamp = nullptr;
  cudaGraphNode_t kernel = nullptr;
  cudaGraphExec_t ready = nullptr;
  check(cudaGraphCreate(&graph, 0));
  check(cudaGraphAddMemcpyNode1D(&copy, graph, nullptr, 0, scratch, buffers[1], kBytes, cudaMemcpyDeviceToDevice));
  check(cudaGraphAddMemsetNode(&stamp, graph, &copy, 1, &stamping));
  check(cudaGraphAddKernelNode(&kernel, graph, &stamp, 1, &stirring));
  check(cudaGraphInstantiate(&ready, graph));

  runSteps(buffers.back(), kCount, [&] {
    for (int index = 0; index < kBuffers; ++index) {
      target = buffers[index];
      const unsigned* source = buffers[(index + kBuffers - 1) % kBuffers];
      // The two ways to update take turns: a node of the executable graph, and all of it from its template.
      if (index % 2 == 0) {
        check(cudaGraphExecMemcpyNodeSetParams1D(ready, copy, scratch, source, kBytes, cudaMemcpyDeviceToDevice));
        check(cudaGraphExecKernelNodeSetParams(ready, kernel, &stirring));
      } else {
        cudaGraphExecUpdateResultInfo outcome{};
        check(cudaGraphMemcpyNodeSetParams1D(copy, scratch, source, kBytes, cudaMemcpyDeviceToDevice));
        check(cudaGraphKernelNodeSetParams(kernel, &stirring));
        check(cudaGraphExecUpdate(ready, graph, &outcome));
      }
      check(cudaGraphLaunch(ready, cudaStreamPerThread));
    }
  });
}
