// Each operation on GPU memory, beside what it does to a plain model of it. Only the first 8 bytes of each page are
// used, as the replay kernel stamps them, which keeps it quick.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

#include "test/hook/calls.h"

constexpr std::size_t kPage = 256 << 10;
constexpr std::size_t kMiB = 1 << 20;

inline CUfunction kernel, follower, deriver;
inline std::uint64_t* kernelErrors;
inline std::atomic<std::uint32_t> lastVersion;
inline struct {
  std::atomic<std::uint64_t> checked, wrong, refused, steps, diverged, graphLaunches, tablesWritten, tablesFollowed;
} counts;

/// A call that the emulator was told to fail must have done no harm, and must soon work.
inline void persist(const char* what, const auto& call) {
  for (int left = 20; const CUresult result = call();) {
    if (--left == 0) std::fprintf(stderr, "%s failed with %d\n", what, result), std::exit(1);
  }
}
#define CALL(call) persist(#call, [&] { return call; })

struct Buffer {
  CUdeviceptr address = 0;
  std::size_t bytes = 0;
  bool streamOrdered = false;
  /// Recorded after each use, since a job must order its own uses of one buffer.
  CUevent used = nullptr;
  /// The model: what was last written to each page.
  std::vector<std::uint32_t> versions{};
};
using Buffers = std::vector<Buffer*>;

/// As the replay kernel takes it: it checks each page for `expect`, unless that is 0, and stamps it with `write`,
/// unless that is.
struct Entry {
  CUdeviceptr address;
  std::uint64_t bytes;
  std::uint32_t expect, write;
};

/// The replay kernel's arguments.
struct Arguments {
  void add(Entry entry) { entries[count++] = entry; }
  void** pointers() { return (table = {&errors, &nanoseconds, &count, entries}).data(); }

  std::uint64_t nanoseconds = 1000;
  std::uintptr_t errors = reinterpret_cast<std::uintptr_t>(kernelErrors);
  std::uint32_t count = 0;
  Entry entries[160] = {};
  std::array<void*, 4> table{};
};

inline CUresult launchKernel(Arguments& arguments, CUstream stream, CUfunction function = kernel) {
  const CUlaunchConfig config{1, 1, 1, 1, 1, 1, 0, stream, nullptr, 0};
  return arguments.nanoseconds % 2
             ? cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments.pointers(), nullptr)
             : cuLaunchKernelEx(&config, function, arguments.pointers(), nullptr);
}

inline std::uint64_t* pinnedWords(std::size_t count) {
  std::uint64_t* words = nullptr;
  CALL(cuMemHostAlloc(reinterpret_cast<void**>(&words), 8 * count, 0));
  std::fill_n(words, count, 0);
  return words;
}

/// False if the hook has no room for it.
inline bool tryToAllocate(Buffer& buffer, CUstream stream) {
  CUresult result = CUDA_SUCCESS;
  persist("an allocation", [&] {
    result = buffer.streamOrdered ? cuMemAllocAsync(&buffer.address, buffer.bytes, stream)
                                  : cuMemAlloc_v2(&buffer.address, buffer.bytes);
    return result == CUDA_ERROR_OUT_OF_MEMORY ? CUDA_SUCCESS : result;
  });
  counts.refused += result != CUDA_SUCCESS;
  return result == CUDA_SUCCESS;
}

/// One thread's way to the GPU.
class Model {
 public:
  CUstream stream = nullptr;

  bool allocate(Buffer& buffer) {
    if (!tryToAllocate(buffer, stream)) return false;
    CALL(cuEventCreate(&buffer.used, CU_EVENT_DISABLE_TIMING));
    buffer.versions.assign((buffer.bytes + kPage - 1) / kPage, 0);
    return true;
  }

  void release(Buffer& buffer) {
    CALL(cuStreamWaitEvent(stream, buffer.used, 0));
    CALL(buffer.streamOrdered ? cuMemFreeAsync(buffer.address, stream) : cuMemFree_v2(buffer.address));
    CALL(cuEventDestroy_v2(buffer.used));
  }

  /// Checks and restamps the pages of each buffer, up to the first that has another version.
  void launch(const Buffers& buffers, std::uint64_t nanoseconds = 1000, std::uint32_t version = 0) {
    Arguments arguments{nanoseconds};
    const Entry receipt{reinterpret_cast<CUdeviceptr>(receipts_ + launches_++ % kReceipts), 8, 0, ++lastVersion};
    arguments.add(receipt);
    for (Buffer* buffer : buffers) arguments.add(restamp(*buffer, version != 0 ? version : ++lastVersion));
    once("a launch", buffers, receipt, [&] { return launchKernel(arguments, stream); });
  }

  /// The same for one buffer, whose address the kernel reads at `slot` of a table.
  void launchThrough(Buffer& table, CUdeviceptr slot, Buffer& buffer) {
    const std::size_t turn = launches_++ % kReceipts;
    const Entry receipt{reinterpret_cast<CUdeviceptr>(receipts_ + turn), 8, 0, ++lastVersion};
    receiptAddresses_[turn] = receipt.address;
    Arguments arguments;
    arguments.add({reinterpret_cast<CUdeviceptr>(receiptAddresses_ + turn), 8, 0, receipt.write});
    // These check nothing, and put the table's address far into the arguments.
    while (arguments.count < 12) arguments.add({arguments.entries[0].address, 0, 0, 0});
    Entry entry = restamp(buffer, ++lastVersion);
    entry.address = slot;
    arguments.add(entry);
    once("a launch", {&table, &buffer}, receipt, [&] { return launchKernel(arguments, stream, follower); });
    ++counts.tablesFollowed;
  }

  /// Stamps one buffer, and only checks the others. The hook can run such a launch again, since it shows no pinned
  /// memory: its receipt is a small allocation.
  void derive(Buffer& output, Buffers inputs, std::uint64_t nanoseconds) {
    if (receiptOnCard_.address == 0 && !allocate(receiptOnCard_)) return launch({&output});
    std::erase(inputs, &output);
    Arguments arguments{nanoseconds, ~reinterpret_cast<std::uintptr_t>(kernelErrors)};
    const Entry receipt = restamp(receiptOnCard_, ++lastVersion);
    arguments.add(receipt);
    arguments.add(restamp(output, ++lastVersion));
    // As an elementwise kernel is given a buffer that it changes in place.
    arguments.add({output.address, 0, 0, 0});
    for (Buffer* input : inputs) arguments.add(restamp(*input, 0));
    inputs.insert(inputs.end(), {&output, &receiptOnCard_});
    once("a launch", inputs, receipt, [&] { return launchKernel(arguments, stream, deriver); });
  }

  /// A launch also fails if a call of the hook's does after it. Then it has stamped its receipt, and must not run
  /// again.
  void once(const char* what, const Buffers& buffers, Entry receipt, const auto& launch) {
    bool tried = false;
    const auto attempt = [&] {
      if (!std::exchange(tried, true)) return launch();
      CALL(cuStreamSynchronize(stream));
      std::uint64_t stamp = 0;
      if (receipt.address == receiptOnCard_.address) {
        CALL(cuMemcpyDtoH_v2(&stamp, receipt.address, sizeof stamp));
      } else {
        stamp = *reinterpret_cast<std::uint64_t*>(receipt.address);
      }
      return stamp >> 32 == receipt.write ? CUDA_SUCCESS : launch();
    };
    use(buffers, [&] { persist(what, attempt); });
  }

  void copy(Buffer& to, Buffer& from) {
    if (&to == &from) return;
    const std::size_t bytes = std::min(to.bytes, from.bytes);
    use({&to, &from}, [&] { CALL(cuMemcpyDtoDAsync_v2(to.address, from.address, bytes, stream)); });
    std::copy_n(from.versions.begin(), (bytes + kPage - 1) / kPage, to.versions.begin());
  }

  /// Sets the upper half of each stamp, from page `first` on.
  void fill(Buffer& buffer, std::size_t first) {
    const std::size_t pages = buffer.versions.size() - first;
    const std::uint32_t version = ++lastVersion;
    const CUdeviceptr address = buffer.address + first * kPage + 4;
    use({&buffer}, [&] { CALL(cuMemsetD2D32Async(address, kPage, version, 1, pages, stream)); });
    std::fill_n(buffer.versions.begin() + first, pages, version);
  }

  void readBack(Buffer& buffer) {
    std::vector<std::uint64_t> stamps(buffer.versions.size());
    CUDA_MEMCPY2D rows{};
    rows.srcMemoryType = CU_MEMORYTYPE_DEVICE;
    rows.srcDevice = buffer.address;
    rows.srcPitch = kPage;
    rows.dstMemoryType = CU_MEMORYTYPE_HOST;
    rows.dstHost = stamps.data();
    rows.dstPitch = rows.WidthInBytes = 8;
    rows.Height = stamps.size();
    use({&buffer}, [&] { CALL(cuMemcpy2DAsync_v2(&rows, stream)); });
    CALL(cuStreamSynchronize(stream));
    counts.checked += stamps.size();
    for (std::size_t page = 0; page < stamps.size(); ++page) {
      counts.wrong += stamps[page] != (std::uint64_t{buffer.versions[page]} << 32 | page);
    }
  }

  void use(const Buffers& buffers, const auto& body) {
    for (Buffer* buffer : buffers) CALL(cuStreamWaitEvent(stream, buffer->used, 0));
    body();
    for (Buffer* buffer : buffers) CALL(cuEventRecord(buffer->used, stream));
  }

 private:
  /// A `version` of 0 leaves the buffer as it is.
  static Entry restamp(Buffer& buffer, std::uint32_t version) {
    const std::uint32_t old = buffer.versions[0];
    const auto end = std::ranges::find_if(buffer.versions, [&](auto other) { return other != old; });
    const std::size_t pages = end - buffer.versions.begin();
    if (old != 0) counts.checked += pages;
    if (version != 0) std::fill(buffer.versions.begin(), end, version);
    return {buffer.address, std::min(pages * kPage, buffer.bytes), old, version};
  }

  /// More than can be queued.
  static constexpr std::size_t kReceipts = 1 << 13;
  std::uint64_t* receipts_ = pinnedWords(kReceipts);
  std::uint64_t* receiptAddresses_ = pinnedWords(kReceipts);
  Buffer receiptOnCard_{.bytes = 8, .streamOrdered = true};
  std::size_t launches_ = 0;
};
