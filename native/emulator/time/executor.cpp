#include "emulator/time/executor.h"

#include "emulator/refusal.h"

namespace huvm::emulator {
namespace {

/// Bounds the memory of a program that never asks whether its work is complete.
constexpr std::size_t kMaxPending = 1 << 15;

void apply(Work& work) {
  try {
    if (work.effect && *work.error == CUDA_SUCCESS) work.effect();
  } catch (const Refusal& refusal) {
    say("queued work failed at address %#llx: %s", refusal.address, refusal.reason);
    *work.error = refusal.code;
  }
  work.effect = nullptr;
  work.executed = true;
}

}  // namespace

std::size_t Executor::pick(std::size_t limit) {
  // SplitMix64, which unlike the standard distributions gives the same numbers with every library.
  std::uint64_t mixed = random_ += 0x9e3779b97f4a7c15;
  mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
  return (mixed ^ mixed >> 31) % limit;
}

void Executor::submit(const WorkPtr& work) {
  if (pending_.size() >= kMaxPending) execute(*pending_.front());
  while (!pending_.empty() && pending_.front()->executed) pending_.pop_front();
  pending_.push_back(work);
  if (untilRush_ > 0) --untilRush_;
}

bool Executor::complete(Work& work) {
  if (work.executed) return true;
  // Without a rush, a program that polls would get the clock's order. With too many, it would get its own.
  if (untilRush_ == 0) {
    execute(*pending_[pick(pending_.size())]);
    untilRush_ = pick(2 * pending_.size());
  }
  return execute(work);
}

void Executor::catchUp() {
  for (const WorkPtr& work : pending_) {
    if (work->finished) execute(*work);
  }
}

bool Executor::execute(Work& goal) {
  if (goal.executed) return true;
  for (path_.assign(1, &goal); !path_.empty();) {
    Work& work = *path_.back();
    std::erase_if(work.after, [](const WorkPtr& earlier) { return earlier->executed; });
    if (!work.after.empty()) {
      path_.push_back(work.after[pick(work.after.size())].get());
    } else if (work.held) {
      return false;
    } else {
      apply(work);
      path_.pop_back();
    }
  }
  return true;
}

}  // namespace huvm::emulator
