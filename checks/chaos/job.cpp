// A small training job that knows nothing of huvm. It obeys one line of input at a time, and answers each with the
// number of pages that it checked for it. A wrong page or a failed call ends it.
//   train LAYERS STEPS   grows or shrinks its model, and takes that many steps
//   release              checks what it holds and gives up its context; a later `train` starts anew
//   pin BYTES            answers 1 if that much host memory can be pinned, and else 0
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <vector>

#include "test/hook/calls.h"

extern "C" {
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice);
CUresult cuMemFreeHost(void*);
}

#define CALL(call)                                              \
  if (const CUresult result = (call); result != CUDA_SUCCESS) { \
    std::fprintf(stderr, "%s failed with %d\n", #call, result); \
    std::exit(1);                                               \
  }

namespace {

constexpr std::size_t kKiB = 1024;
constexpr std::size_t kPage = 256 * kKiB;
constexpr std::uint64_t kLaunchNanoseconds = 200'000;
/// Emulated work takes no real time, and signals must be able to arrive in the middle of it.
constexpr int kPauseMicroseconds = 2000;

/// As the replay kernel takes it: it checks each page for `expect`, and stamps it with `write`.
struct Tensor {
  CUdeviceptr address;
  std::uint64_t bytes;
  std::uint32_t expect, write;
};

class Model {
 public:
  bool isOpen() const { return kernel_ != nullptr; }

  void open() {
    CUcontext context = nullptr;
    CUmodule module = nullptr;
    CALL(cuDevicePrimaryCtxRetain(&context, 0));
    CALL(cuCtxSetCurrent(context));
    CALL(cuModuleLoadData(&module, "ptx"));
    CALL(cuModuleGetFunction(&kernel_, module, "huvm_replay"));
    CALL(cuStreamCreate(&stream_, 1));
    CALL(cuMemHostAlloc(reinterpret_cast<void**>(&wrongPages_), 8, 0));
    *wrongPages_ = 0;
    loss_ = allocate(kKiB);
  }

  void release() {
    for (Tensor& weights : weights_) launch({&weights});
    resize(0);
    free(loss_);
    verify();
    kernel_ = nullptr;
    CALL(cuMemFreeHost(wrongPages_));
    CALL(cuDevicePrimaryCtxRelease_v2(0));
  }

  void resize(std::size_t layers) {
    while (weights_.size() < layers) weights_.push_back(allocate(2304 * kKiB));
    for (; weights_.size() > layers; weights_.pop_back()) free(weights_.back());
  }

  void step() {
    std::vector<Tensor> saved;
    for (Tensor& weights : weights_) {
      saved.push_back(allocate((3 + saved.size() % 4) * 1024 * kKiB));
      launch({&weights, &saved.back()});
    }
    usleep(kPauseMicroseconds);
    for (; !saved.empty(); saved.pop_back()) {
      launch({&weights_[saved.size() - 1], &saved.back(), &loss_});
      free(saved.back());
    }
    verify();
  }

  long checkedPages = 0;

 private:
  Tensor allocate(std::size_t bytes) {
    Tensor tensor{0, bytes, 0, 0};
    CALL(cuMemAllocAsync(&tensor.address, bytes, stream_));
    return tensor;
  }

  void free(const Tensor& tensor) { CALL(cuMemFreeAsync(tensor.address, stream_)); }

  void launch(std::initializer_list<Tensor*> tensors) {
    Tensor entries[160] = {};
    std::uint32_t count = 0;
    for (Tensor* tensor : tensors) {
      tensor->expect = tensor->write;
      tensor->write = ++lastStamp_;
      entries[count++] = *tensor;
      if (tensor->expect != 0) checkedPages += (tensor->bytes + kPage - 1) / kPage;
    }
    std::uint64_t nanoseconds = kLaunchNanoseconds;
    void* parameters[] = {&wrongPages_, &nanoseconds, &count, entries};
    CALL(cuLaunchKernel(kernel_, 1, 1, 1, 1, 1, 1, 0, stream_, parameters, nullptr));
  }

  void verify() {
    CALL(cuStreamSynchronize(stream_));
    if (*wrongPages_ == 0) return;
    std::fprintf(stderr, "%lu wrong pages\n", *wrongPages_);
    std::exit(1);
  }

  CUfunction kernel_ = nullptr;
  CUstream stream_ = nullptr;
  std::uint64_t* wrongPages_ = nullptr;
  std::uint32_t lastStamp_ = 0;
  Tensor loss_{};
  std::vector<Tensor> weights_;
};

bool canPin(std::size_t bytes) {
  CUcontext context = nullptr;
  void* memory = nullptr;
  CALL(cuDevicePrimaryCtxRetain(&context, 0));
  CALL(cuCtxSetCurrent(context));
  return cuMemHostAlloc(&memory, bytes, 0) == CUDA_SUCCESS;
}

}  // namespace

int main() {
  CALL(cuInit(0));
  Model model;
  for (char line[80]; std::fgets(line, sizeof line, stdin) != nullptr; model.checkedPages = 0) {
    std::size_t size = 0;
    int steps = 0;
    if (std::sscanf(line, "train %zu %d", &size, &steps) == 2) {
      if (!model.isOpen()) model.open();
      model.resize(size);
      while (steps-- > 0) model.step();
    } else if (model.isOpen()) {
      model.release();
    }
    std::printf("%ld\n", std::sscanf(line, "pin %zu", &size) == 1 ? long{canPin(size)} : model.checkedPages);
    std::fflush(stdout);
  }
}
