#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "emulator/abi.h"
#include "emulator/time/links.h"

namespace huvm::emulator {

/// An amount that has to pass over a route: bytes, or nanoseconds of a kernel.
struct Flow {
  Route route;
  double amount;
};

/// Does one piece of work at a time. A GPU has one for kernels, and one for copies between any two places.
using Engine = int;
constexpr Engine kNoEngine = -1;
constexpr Engine computeEngine(int gpu) { return gpu; }
constexpr Engine copyEngine(int gpu, Place from, Place to) {
  const auto side = [](Place place) { return 1 + (isHost(place) ? kMaxGpus : place); };
  return side(from) << 16 | side(to) << 8 | gpu;
}

struct Work;
using WorkPtr = std::shared_ptr<Work>;

/// One item of a stream. Two passes go over the same items, each in an order of its own that respects `after`: the
/// Clock finds when each finishes, and the Executor applies its effect. The program sees it complete once both have.
struct Work {
  std::vector<WorkPtr> after;
  Engine engine = kNoEngine;
  int priority = 0;
  std::vector<Flow> flows;
  std::function<void()> effect;
  /// The sticky error of its context.
  CUresult* error = nullptr;
  /// A host function that has not returned yet, or a wait for a value that nothing has been queued to write.
  bool held = false;

  // The Clock's.
  std::vector<WorkPtr> followers;
  std::size_t waitingFor = 0;
  bool finished = false;
  double finishTime = 0;

  // The Executor's.
  bool executed = false;

  [[nodiscard]] bool complete() const { return finished && executed; }

  void addFlow(const Route& route, double amount) {
    for (Flow& flow : flows) {
      if (flow.route != route) continue;
      flow.amount += amount;
      return;
    }
    flows.push_back({route, amount});
  }
};

}  // namespace huvm::emulator
