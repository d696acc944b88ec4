// stress SEED THREADS STREAMS ROUNDS: random work on random streams, checked against a plain model of memory. Each
// round has new threads. It goes on past ROUNDS until its input ends, and then prints how many pages it checked and how
// many were wrong. Only the first 8 bytes of each page are used, as the replay kernel stamps them, which keeps it
// quick.
#include <poll.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <thread>
#include <vector>

#include "calls.h"

namespace {

constexpr std::size_t kPage = 256 << 10;
constexpr std::size_t kMiB = 1 << 20;
constexpr std::size_t kLiveBytes = 96 * kMiB;
constexpr int kStepsInRound = 60;

CUcontext context;
CUfunction kernel;
std::uint64_t* kernelErrors;
std::atomic<std::uint64_t> checked, wrong, retried;
std::atomic<std::uint32_t> lastVersion;

/// A call that the emulator was told to fail must have done no harm, and must work the next time.
#define CALL(call)                                                              \
  if ((call) != CUDA_SUCCESS) {                                                 \
    ++retried;                                                                  \
    if (const CUresult result = (call); result != CUDA_SUCCESS) {               \
      std::fprintf(stderr, "%s failed with %d\n", #call, result), std::exit(1); \
    }                                                                           \
  }

struct Buffer {
  CUdeviceptr address;
  std::size_t bytes;
  bool streamOrdered;
  /// Recorded after each use, since a job must order its own uses of one buffer.
  CUevent used;
  /// The model: what was last written to each page.
  std::vector<std::uint32_t> versions;
};

struct Entry {
  CUdeviceptr address;
  std::uint64_t bytes;
  std::uint32_t expect, write;
};

class Worker {
 public:
  Worker(unsigned seed, int streams, std::size_t limit) : random_(seed), limit_(limit) {
    for (std::uintptr_t index = 0; index < static_cast<std::uintptr_t>(streams); ++index) {
      auto& stream = streams_.emplace_back(reinterpret_cast<CUstream>(index));
      if (index != CU_STREAM_LEGACY && index != CU_STREAM_PER_THREAD) CALL(cuStreamCreate(&stream, 1));
    }
  }

  void round() {
    CALL(cuCtxSetCurrent(context));
    for (int count = 0; count < kStepsInRound; ++count) step();
  }

  void finish() {
    for (Buffer& buffer : buffers_) readBack(buffer, streams_[0]);
  }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }
  Buffer& anyBuffer() { return buffers_[below(buffers_.size())]; }

  void step() {
    const CUstream stream = streams_[below(streams_.size())];
    const std::size_t choice = below(100);
    if (buffers_.empty() || choice < 20) return live_ < limit_ ? allocate(stream) : release(stream);
    if (choice < 25) return release(stream);
    if (choice < 35) return copy(anyBuffer(), anyBuffer(), stream);
    if (choice < 42) return fill(anyBuffer(), stream);
    if (choice < 44) return readBack(anyBuffer(), stream);
    if (choice < 46 && streams_.size() > 1) {
      CALL(cuStreamDestroy_v2(streams_[0]));
      CALL(cuStreamCreate(&streams_[0], 1));
      return;
    }
    // A long run of one kernel is something that a plan can recognize.
    for (int left = choice < 50 ? 10 : 1; left > 0; --left) launch({&anyBuffer(), &anyBuffer()}, stream);
  }

  template <typename Body>
  void use(const std::vector<Buffer*>& buffers, CUstream stream, Body body) {
    for (Buffer* buffer : buffers) CALL(cuStreamWaitEvent(stream, buffer->used, 0));
    body();
    for (Buffer* buffer : buffers) CALL(cuEventRecord(buffer->used, stream));
  }

  void allocate(CUstream stream) {
    const std::size_t sizes[] = {8 + below(kMiB / 8), 2 * kMiB, 3 * kMiB, 2 * kMiB + below(5 * kMiB)};
    Buffer& buffer = buffers_.emplace_back();
    buffer.bytes = sizes[below(4)] / 8 * 8;
    buffer.versions.resize((buffer.bytes + kPage - 1) / kPage);
    live_ += buffer.bytes;
    buffer.streamOrdered = below(8) > 0;
    CALL(buffer.streamOrdered ? cuMemAllocAsync(&buffer.address, buffer.bytes, stream)
                              : cuMemAlloc_v2(&buffer.address, buffer.bytes));
    CALL(cuEventCreate(&buffer.used, CU_EVENT_DISABLE_TIMING));
    launch({&buffer}, stream);
  }

  void release(CUstream stream) {
    std::swap(anyBuffer(), buffers_.back());
    Buffer& buffer = buffers_.back();
    launch({&buffer}, stream);
    CALL(buffer.streamOrdered ? cuMemFreeAsync(buffer.address, stream) : cuMemFree_v2(buffer.address));
    CALL(cuEventDestroy_v2(buffer.used));
    live_ -= buffer.bytes;
    buffers_.pop_back();
  }

  /// Checks and restamps the pages of each buffer, up to the first that has another version.
  void launch(const std::vector<Buffer*>& buffers, CUstream stream) {
    Entry entries[160] = {};
    std::uint32_t count = 0;
    for (Buffer* buffer : buffers) {
      auto& versions = buffer->versions;
      const auto end = std::find_if(versions.begin(), versions.end(), [&](auto other) { return other != versions[0]; });
      const std::size_t pages = end - versions.begin();
      entries[count] = {buffer->address, std::min(pages * kPage, buffer->bytes), versions[0], ++lastVersion};
      if (versions[0] != 0) checked += pages;
      std::fill(versions.begin(), end, entries[count++].write);
    }
    std::uint64_t nanoseconds = below(200'000);
    void* parameters[] = {&kernelErrors, &nanoseconds, &count, entries};
    const CUlaunchConfig config{1, 1, 1, 1, 1, 1, 0, stream, nullptr, 0};
    use(buffers, stream, [&] {
      CALL(nanoseconds % 2 ? cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, parameters, nullptr)
                           : cuLaunchKernelEx(&config, kernel, parameters, nullptr));
    });
  }

  void copy(Buffer& to, Buffer& from, CUstream stream) {
    if (&to == &from) return;
    const std::size_t bytes = std::min(to.bytes, from.bytes);
    use({&to, &from}, stream, [&] { CALL(cuMemcpyDtoDAsync_v2(to.address, from.address, bytes, stream)); });
    std::copy_n(from.versions.begin(), (bytes + kPage - 1) / kPage, to.versions.begin());
  }

  /// Sets the upper half of each stamp, from some page on.
  void fill(Buffer& buffer, CUstream stream) {
    const std::size_t first = below(2) * below(buffer.versions.size());
    const std::size_t pages = buffer.versions.size() - first;
    const std::uint32_t version = ++lastVersion;
    const CUdeviceptr address = buffer.address + first * kPage + 4;
    use({&buffer}, stream, [&] { CALL(cuMemsetD2D32Async(address, kPage, version, 1, pages, stream)); });
    std::fill_n(buffer.versions.begin() + first, pages, version);
  }

  void readBack(Buffer& buffer, CUstream stream) {
    std::vector<std::uint64_t> stamps(buffer.versions.size());
    CUDA_MEMCPY2D rows{};
    rows.srcMemoryType = CU_MEMORYTYPE_DEVICE;
    rows.srcDevice = buffer.address;
    rows.srcPitch = kPage;
    rows.dstMemoryType = CU_MEMORYTYPE_HOST;
    rows.dstHost = stamps.data();
    rows.dstPitch = rows.WidthInBytes = 8;
    rows.Height = stamps.size();
    use({&buffer}, stream, [&] { CALL(cuMemcpy2DAsync_v2(&rows, stream)); });
    CALL(cuStreamSynchronize(stream));
    checked += stamps.size();
    for (std::size_t page = 0; page < stamps.size(); ++page) {
      wrong += stamps[page] != (std::uint64_t{buffer.versions[page]} << 32 | page);
    }
  }

  std::mt19937_64 random_;
  std::size_t limit_;
  std::size_t live_ = 0;
  std::vector<CUstream> streams_;
  std::vector<Buffer> buffers_;
};

bool inputIsOpen() {
  pollfd input{0, POLLIN, 0};
  return poll(&input, 1, 0) == 0;
}

}  // namespace

int main(int, char** arguments) {
  const int seed = std::atoi(arguments[1]);
  const int threads = std::atoi(arguments[2]);
  CUmodule module = nullptr;
  CALL(cuInit(0));
  CALL(cuDevicePrimaryCtxRetain(&context, 0));
  CALL(cuCtxSetCurrent(context));
  CALL(cuModuleLoadData(&module, "ptx"));
  CALL(cuModuleGetFunction(&kernel, module, "huvm_replay"));
  CALL(cuMemHostAlloc(reinterpret_cast<void**>(&kernelErrors), 8, 0));
  *kernelErrors = 0;

  std::vector<Worker> workers;
  for (int index = 0; index < threads; ++index) {
    workers.emplace_back(seed * 100 + index, std::atoi(arguments[3]), kLiveBytes / threads);
  }
  for (int rounds = std::atoi(arguments[4]); rounds > 0 || inputIsOpen(); --rounds) {
    std::vector<std::jthread> running;
    for (Worker& worker : workers) running.emplace_back([&worker] { worker.round(); });
  }
  for (Worker& worker : workers) worker.finish();
  CALL(cuCtxSynchronize());
  std::printf("{\"checked\": %lu, \"wrong\": %lu, \"retried\": %lu}\n", checked.load(), wrong + *kernelErrors,
              retried.load());
}
