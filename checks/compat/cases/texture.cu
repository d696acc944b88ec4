// Kernels that read their buffers through texture objects, whose handles show no address.
#include "buffers.cuh"

constexpr int kBuffers = 48;
constexpr size_t kCount = 4 << 20;

__global__ void stirTexture(unsigned* target, cudaTextureObject_t source) {
  EACH(at, kCount) target[at] = target[at] * 31 + tex1Dfetch<unsigned>(source, static_cast<int>(at));
}

cudaTextureObject_t textureOver(unsigned* buffer) {
  cudaResourceDesc resource{};
  resource.resType = cudaResourceTypeLinear;
  resource.res.linear = {buffer, cudaCreateChannelDesc<unsigned>(), kCount * sizeof(unsigned)};
  const cudaTextureDesc sampling{};
  cudaTextureObject_t texture = 0;
  check(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
  return texture;
}

int main() {
  const std::vector<unsigned*> buffers = makeBuffers(kBuffers, kCount);
  std::vector<cudaTextureObject_t> textures;
  for (int index = 0; index < 4; ++index) textures.push_back(textureOver(buffers[index]));
  unsigned* sums = makeBuffers(1, kCount)[0];
  runSteps(sums, kCount, [&] {
    // The textures' buffers come early in this, so they are the first to be evicted.
    stirAll(buffers, kCount);
    for (const cudaTextureObject_t texture : textures) stirTexture<<<kBlocks, kThreads>>>(sums, texture);
    check(cudaGetLastError());
  });
  for (const cudaTextureObject_t texture : textures) check(cudaDestroyTextureObject(texture));
}
