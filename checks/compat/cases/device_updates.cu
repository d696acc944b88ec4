// A graph whose first node points its second at another buffer at each launch.
#include "buffers.cuh"

constexpr int kBuffers = 48;
constexpr size_t kCount = 4 << 20;

__device__ cudaGraphDeviceNode_t stirring;
__device__ const unsigned* sources[kBuffers];
__device__ int turn;

__global__ void remember(int index, const unsigned* words) { sources[index] = words; }

__global__ void redirect() { cudaGraphKernelNodeSetParam(stirring, sizeof(unsigned*), sources[turn++ % kBuffers]); }

int main() {
  const std::vector<unsigned*> buffers = makeBuffers(kBuffers, kCount);
  unsigned* target = makeBuffers(1, kCount)[0];
  for (int index = 0; index < kBuffers; ++index) remember<<<1, 1>>>(index, buffers[index]);

  cudaLaunchAttribute updatable{cudaLaunchAttributeDeviceUpdatableKernelNode};
  updatable.val.deviceUpdatableKernelNode.deviceUpdatable = 1;
  const cudaLaunchConfig_t config{kBlocks, kThreads, 0, cudaStreamPerThread, &updatable, 1};
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t ready = nullptr;
  check(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
  redirect<<<1, 1>>>();
  check(cudaLaunchKernelEx(&config, stir, target, buffers[0], kCount));
  check(cudaStreamEndCapture(cudaStreamPerThread, &graph));
  check(cudaMemcpyToSymbol(stirring, &updatable.val.deviceUpdatableKernelNode.devNode, sizeof stirring));
  check(cudaGraphInstantiate(&ready, graph));
  check(cudaGraphUpload(ready, cudaStreamPerThread));

  runSteps(target, kCount, [&] {
    stirAll(buffers, kCount);
    for (int index = 0; index < 5; ++index) check(cudaGraphLaunch(ready, cudaStreamPerThread));
  });
}
