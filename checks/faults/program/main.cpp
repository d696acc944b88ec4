// program SEED THREADS STREAMS STEPS DIVERGING_PERCENT: random work that knows nothing of huvm. It goes on past STEPS
// until its input ends, and then prints its counts. With HUVM_LOCKSTEP its threads take turns, so that a run repeats.
#include <poll.h>

#include "turns.h"
#include "worker.h"

namespace {

constexpr std::size_t kBuffers = 36;

bool inputIsOpen() {
  pollfd input{0, POLLIN, 0};
  return poll(&input, 1, 0) == 0;
}

CUcontext openContext() {
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CALL(cuInit(0));
  CALL(cuDevicePrimaryCtxRetain(&context, 0));
  CALL(cuCtxSetCurrent(context));
  CALL(cuModuleLoadData(&module, "ptx"));
  CALL(cuModuleGetFunction(&kernel, module, "huvm_replay"));
  CALL(cuModuleGetFunction(&follower, module, "huvm_replay_indirect"));
  CALL(cuModuleGetFunction(&publisher, module, "huvm_replay_publish"));
  CALL(cuModuleGetFunction(&deriver, module, "_ZN2at6native18elementwise_kernel_huvm_replay"));
  kernelErrors = pinnedWords(1);
  return context;
}

}  // namespace

int main(int, char** arguments) {
  const auto argument = [&](int index) { return std::strtoul(arguments[index], nullptr, 10); };
  const CUcontext context = openContext();
  Dice dice(argument(1));
  const Worker::Habits habits{argument(3), kBuffers, argument(5)};
  std::deque<Worker> workers;
  workers.emplace_back(dice.fork(), habits);
  while (workers.size() < argument(2))
    workers.emplace_back(dice.fork(), Worker::Habits{habits.streams, kBuffers / 4, 50});

  Turns turns(dice.fork());
  for (std::size_t step = 0; step < argument(4) || inputIsOpen(); ++step) {
    // A step that other threads run beside does not repeat, so they join it about as seldom as it diverges.
    const std::size_t threads = dice.below(100) < habits.divergingPercent ? workers.size() : 1;
    std::vector<std::function<void()>> tasks;
    for (std::size_t index = 0; index < threads; ++index) {
      tasks.emplace_back([&, index] { CALL(cuCtxSetCurrent(context)), workers[index].step(); });
    }
    if (kCanTakeTurns && std::getenv("HUVM_LOCKSTEP") != nullptr) {
      turns.run(tasks);
    } else {
      const std::vector<std::jthread> running(tasks.begin(), tasks.end());
    }
  }
  for (Worker& worker : workers) worker.finish();
  CALL(cuCtxSynchronize());
  std::printf(R"({"checked": %lu, "wrong": %lu, "refused": %lu, "steps": %lu, "diverged": %lu, "graphLaunches": %lu, )"
              R"("tablesWritten": %lu, "tablesFollowed": %lu})",
              counts.checked.load(), counts.wrong + *kernelErrors, counts.refused.load(), counts.steps.load(),
              counts.diverged.load(), counts.graphLaunches.load(), counts.tablesWritten.load(),
              counts.tablesFollowed.load());
}
