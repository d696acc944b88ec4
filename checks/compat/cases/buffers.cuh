// What the CUDA C++ cases share. They print their results as results.py does.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int kThreads = 256;
constexpr int kBlocks = 1024;

inline void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorName(error));
  std::exit(1);
}

#define EACH(index, count) \
  for (size_t index = blockIdx.x * kThreads + threadIdx.x; index < (count); index += kBlocks * kThreads)

__global__ void fill(unsigned* target, size_t count, unsigned seed) {
  EACH(at, count) target[at] = (at + seed) * 2654435761U;
}

__global__ void stir(unsigned* target, const unsigned* source, size_t count) {
  EACH(at, count) target[at] = target[at] * 31 + source[count - 1 - at];
}

inline std::vector<unsigned*> makeBuffers(int buffers, size_t count) {
  std::vector<unsigned*> made(buffers);
  for (int index = 0; index < buffers; ++index) {
    check(cudaMalloc(&made[index], count * sizeof(unsigned)));
    fill<<<kBlocks, kThreads>>>(made[index], count, index);
  }
  return made;
}

/// Stirs each buffer with the one after it.
inline void stirAll(const std::vector<unsigned*>& buffers, size_t count) {
  for (size_t index = 0; index < buffers.size(); ++index) {
    stir<<<kBlocks, kThreads>>>(buffers[index], buffers[(index + 1) % buffers.size()], count);
  }
  check(cudaGetLastError());
}

inline void report(const unsigned* buffer, size_t count, double ms) {
  std::vector<unsigned> words(count);
  check(cudaMemcpy(words.data(), buffer, count * sizeof(unsigned), cudaMemcpyDeviceToHost));
  unsigned checksum = 0;
  for (const unsigned word : words) checksum = checksum * 16777619 ^ word;
  std::printf("result %08x %u %.3f\n", checksum, checksum, ms);
}

/// Runs and times ten steps, in turns as results.py does, and reports `output` after each.
template <typename Step>
void runSteps(const unsigned* output, size_t count, Step step) {
  const char* path = std::getenv("TURNS_FILE");
  for (int index = 0; index < 10; ++index) {
    const int turns = open(path != nullptr ? path : "/dev/null", O_WRONLY | O_CREAT, 0600);
    if (index > 0) flock(turns, LOCK_EX);
    const auto start = std::chrono::steady_clock::now();
    step();
    check(cudaDeviceSynchronize());
    const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
    close(turns);
    report(output, count, took.count());
  }
}
