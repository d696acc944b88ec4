// Lets a seed decide how threads interleave. One runs at a time, and may give way on either side of each driver call
// that it makes with no lock held. That includes the hook's own calls, so others get in while a launch is half served.
#pragma once

#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>

#include <functional>
#include <thread>
#include <vector>

#include "dice.h"
#include "test/hook/calls.h"

class Turns {
 public:
  explicit Turns(Dice dice) : dice_(dice) {
    // The driver's mutex is the last that any call of its takes.
    cuInit(0);
    driverMutex_ = lastLocked_;
  }

  void run(const std::vector<std::function<void()>>& tasks) {
    std::vector<sem_t> batons(tasks.size());
    for (sem_t& baton : batons) sem_init(&baton, 0, 0), waiting_.push_back(&baton);
    std::vector<std::jthread> threads;
    for (std::size_t index = 0; index < tasks.size(); ++index) {
      threads.emplace_back([&, index] {
        sem_wait(baton_ = &batons[index]);
        current_ = this;
        tasks[index]();
        current_ = nullptr;
        handOver();
      });
    }
    handOver();
  }

  static void beforeLock(pthread_mutex_t* mutex) {
    if (held_++ == 0 && current_ != nullptr) current_->giveWayAt(mutex);
    lastLocked_ = mutex;
  }

  /// The hook yields while it waits for another thread.
  static void onYield() {
    if (held_ == 0 && current_ != nullptr) current_->giveWayAt(current_->driverMutex_);
  }

  static void afterUnlock(pthread_mutex_t* mutex) {
    if (--held_ == 0 && current_ != nullptr) current_->giveWayAt(mutex);
  }

 private:
  static constexpr std::size_t kOdds = 24;

  void giveWayAt(pthread_mutex_t* mutex) {
    if (mutex != driverMutex_ || waiting_.empty() || dice_.below(kOdds) > 0) return;
    waiting_.push_back(baton_);
    handOver();
    sem_wait(baton_);
  }

  void handOver() {
    if (waiting_.empty()) return;
    sem_t* next = dice_.pick(waiting_);
    std::erase(waiting_, next);
    sem_post(next);
  }

  static inline thread_local Turns* current_ = nullptr;
  static inline thread_local sem_t* baton_ = nullptr;
  static inline thread_local pthread_mutex_t* lastLocked_ = nullptr;
  static inline thread_local int held_ = 0;
  Dice dice_;
  pthread_mutex_t* driverMutex_;
  std::vector<sem_t*> waiting_;
};

// The thread sanitizer needs these calls to itself, and threads that really race.
#ifdef __SANITIZE_THREAD__
constexpr bool kCanTakeTurns = false;
#else
constexpr bool kCanTakeTurns = true;

extern "C" int pthread_mutex_lock(pthread_mutex_t* mutex) {
  static const auto real = reinterpret_cast<int (*)(pthread_mutex_t*)>(dlsym(RTLD_NEXT, __func__));
  Turns::beforeLock(mutex);
  return real(mutex);
}

extern "C" int pthread_mutex_unlock(pthread_mutex_t* mutex) {
  static const auto real = reinterpret_cast<int (*)(pthread_mutex_t*)>(dlsym(RTLD_NEXT, __func__));
  const int result = real(mutex);
  Turns::afterUnlock(mutex);
  return result;
}

extern "C" int sched_yield() noexcept { return Turns::onYield(), 0; }
#endif
