#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "base/sizes.h"
#include "remake/checksums_abi.h"
#include "transfer/extents.h"

namespace huvm {

/// Takes and compares checksums on the GPU of one context. The host never waits for a result. All of it needs the
/// paging mutex, which whatever takes a `Lock` releases around its calls to the driver.
class Checksums {
 public:
  /// The most that one verdict can be about.
  static constexpr std::size_t kMaxPairs = std::tuple_size_v<decltype(CompareArguments::entries)>;

  explicit Checksums(CUcontext context) : context_(context) {}

  /// The first call has the driver compile the kernels. False until that has succeeded.
  bool open(Lock& lock);

  /// A checksum covers whole pairs of words. All allocations have room for that.
  static Extent covered(Extent memory) { return {memory.address, roundUp(memory.bytes, sizeof(Checksum))}; }
  struct Sum {
    Extent memory;
    /// It must have been zeroed.
    CUdeviceptr checksum;
  };
  void take(const Stream& stream, const std::vector<Sum>& sums, Lock& lock) const;

  struct Pair {
    CUdeviceptr one;
    CUdeviceptr other;
    /// The kernel that is to blame if they differ. It must last.
    const std::string* culprit = nullptr;
  };
  /// Stops the job if a pair differs, before anything behind this on the stream runs.
  void insist(const Stream& stream, const std::vector<Pair>& pairs, Lock& lock) const;

  /// Says for each pair whether it differs.
  using Verdict = std::function<void(const std::vector<bool>& differs)>;
  /// Only so many verdicts can be awaited at once.
  [[nodiscard]] bool canAsk() const { return !spareResults_.empty(); }
  /// A later `deliver` gives the verdict, unless there is no room for it.
  void ask(Stream& stream, const std::vector<Pair>& pairs, Verdict verdict, Lock& lock);
  void deliver();

 private:
  struct Question {
    Fences answered;
    std::uint64_t* results;
    std::size_t pairs;
    Verdict verdict;
  };

  void launch(CUfunction kernel, unsigned columns, unsigned rows, unsigned threads, const Stream& stream,
              void* arguments, Lock& lock) const;

  CUcontext context_;
  bool hasTried_ = false;
  CUfunction sum_ = nullptr;
  CUfunction compare_ = nullptr;
  /// In pinned memory, as the results are.
  std::uint64_t* alarm_ = nullptr;
  std::uint64_t seed_ = 0;
  std::vector<std::uint64_t*> spareResults_;
  std::deque<Question> questions_;
};

}  // namespace huvm
