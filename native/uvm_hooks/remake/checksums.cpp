#include "remake/checksums.h"

#include <unistd.h>

#include <algorithm>
#include <span>
#include <utility>

#include "base/driver.h"
#include "base/log.h"
#include "base/own_kernels.h"

HUVM_EMBED(huvmChecksumsPtx, "remake/checksums.ptx");

namespace huvm {
namespace {

/// The host can be about a thousand launches ahead, and few of those are sampled.
constexpr std::size_t kMaxQuestions = 256;

template <typename Item, typename Visit>
void forEachGroup(const std::vector<Item>& items, const Visit& visit) {
  for (std::size_t at = 0; at < items.size(); at += Checksums::kMaxPairs) {
    visit(std::span(items).subspan(at, std::min(Checksums::kMaxPairs, items.size() - at)));
  }
}

}  // namespace

bool Checksums::open(Lock& lock) {
  if (std::exchange(hasTried_, true)) return alarm_ != nullptr;
  std::uint64_t* words = nullptr;
  try {
    const Unlocked unlocked(lock);
    const InContext scope(context_);
    const BesideCapture relaxed;
    const CUmodule module = loadOwnModule(context_, huvmChecksumsPtx);
    check(driver().moduleGetFunction(&sum_, module, kSumKernel));
    check(driver().moduleGetFunction(&compare_, module, kCompareKernel));
    words = static_cast<std::uint64_t*>(pinResults(context_, (1 + kMaxQuestions * kMaxPairs) * sizeof *words));
  } catch (const DriverError& error) {
    say("going on without remaking: loading its kernels failed with CUDA error %d", error.code);
    return false;
  }
  if (getentropy(&seed_, sizeof seed_) != 0) return false;
  for (std::size_t each = 0; each < kMaxQuestions; ++each) spareResults_.push_back(words + 1 + each * kMaxPairs);
  alarm_ = words;
  Alarms::watch(context_, *alarm_,
                "did not do the same when huvm ran it again to remake a block (run the job with --recompute off)");
  return true;
}

void Checksums::take(const Stream& stream, const std::vector<Sum>& sums, Lock& lock) const {
  constexpr unsigned kThreads = 256;
  // Enough threads to keep the largest card's memory busy.
  constexpr std::uint64_t kMaxColumns = 1024;
  forEachGroup(sums, [&](std::span<const Sum> group) {
    SumArguments arguments{.seed = seed_, .count = 0, .entries = {}};
    std::uint64_t columns = 1;
    for (const auto& [memory, checksum] : group) {
      const std::uint64_t pairs = covered(memory).bytes / sizeof(Checksum);
      arguments.entries[arguments.count++] = {memory.address, pairs, checksum};
      columns = std::clamp(pairs / kThreads, columns, kMaxColumns);
    }
    launch(sum_, columns, group.size(), kThreads, stream, &arguments, lock);
  });
}

void Checksums::insist(const Stream& stream, const std::vector<Pair>& pairs, Lock& lock) const {
  forEachGroup(pairs, [&](std::span<const Pair> group) {
    CompareArguments arguments{.holds = 1, .count = 0, .entries = {}};
    for (const auto& [one, other, culprit] : group) {
      arguments.entries[arguments.count++] = {one, other, reinterpret_cast<std::uintptr_t>(alarm_),
                                              Alarms::wordFor(*culprit)};
    }
    launch(compare_, 1, 1, group.size(), stream, &arguments, lock);
  });
}

void Checksums::ask(Stream& stream, const std::vector<Pair>& pairs, Verdict verdict, Lock& lock) {
  ensure(!pairs.empty() && pairs.size() <= kMaxPairs, "a verdict is about one launch's worth of pairs");
  if (!canAsk()) return;
  std::uint64_t* results = spareResults_.back();
  spareResults_.pop_back();
  CompareArguments arguments{.holds = 0, .count = 0, .entries = {}};
  for (const Pair& pair : pairs) {
    const auto result = reinterpret_cast<std::uintptr_t>(results + arguments.count);
    arguments.entries[arguments.count++] = {pair.one, pair.other, result, 1};
  }
  try {
    launch(compare_, 1, 1, pairs.size(), stream, &arguments, lock);
  } catch (const DriverError&) {
    spareResults_.push_back(results);
    throw;
  }
  questions_.push_back({Fences(stream.advance()), results, pairs.size(), std::move(verdict)});
  stream.mark();
}

void Checksums::deliver() {
  for (; !questions_.empty() && questions_.front().answered.poll(); questions_.pop_front()) {
    const Question& question = questions_.front();
    question.verdict(std::vector<bool>(question.results, question.results + question.pairs));
    std::fill_n(question.results, question.pairs, 0);
    spareResults_.push_back(question.results);
  }
}

void Checksums::launch(CUfunction kernel, unsigned columns, unsigned rows, unsigned threads, const Stream& stream,
                       void* arguments, Lock& lock) const {
  const CUstream handle = stream.handle();
  const Unlocked unlocked(lock);
  const InContext scope(context_);
  check(driver().launchKernel(kernel, columns, rows, 1, threads, 1, 1, 0, handle, &arguments, nullptr));
}

}  // namespace huvm
