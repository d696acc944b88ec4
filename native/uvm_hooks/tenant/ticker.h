#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "base/clock.h"

namespace huvm {

/// The hook's own thread.
class Ticker {
 public:
  /// Calls `tick` again and again, each time after the pause that `pause` gives. Throws if there is no thread to be
  /// had.
  void start(std::function<Clock::duration()> pause, std::function<void()> tick);
  /// Waits for the thread, if there is one.
  void stop();

 private:
  std::thread thread_;
  std::atomic<bool> stopped_ = false;
};

}  // namespace huvm
