#include "tenant/ticker.h"

#include <pthread.h>

#include <csignal>

#include "base/driver.h"

namespace huvm {
namespace {

/// A new thread inherits its maker's mask, and the job's signals must go to the job's threads.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

 private:
  sigset_t before_{};
};

}  // namespace

void Ticker::start(std::function<Clock::duration()> pause, std::function<void()> tick) {
  const SignalsBlocked blocked;
  thread_ = std::thread([this, pause = std::move(pause), tick = std::move(tick)] {
    pthread_setname_np(pthread_self(), "huvm");
    const BesideCapture relaxed;
    for (; !stopped_; tick()) std::this_thread::sleep_for(pause());
  });
}

void Ticker::stop() {
  stopped_ = true;
  if (thread_.joinable()) thread_.join();
}

}  // namespace huvm
