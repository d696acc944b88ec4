#include "emulator/time/clock.h"

#include <algorithm>

namespace huvm::emulator {

void Clock::start() {
  if (machine_.options.sharedClock.participants == 0) return;
  turns_ = std::make_unique<Turns>(machine_);
  passTurn(machine_.options.sharedClock.start);
}

void Clock::submit(const WorkPtr& work) {
  for (const WorkPtr& earlier : work->after) {
    if (earlier->finished) continue;
    earlier->followers.push_back(work);
    ++work->waitingFor;
  }
  if (work->waitingFor == 0) ready_.push_back(work);
  dispatch();
}

void Clock::spend(double nanoseconds) {
  for (const double until = now_ + nanoseconds; now_ < until;) {
    step(until);
    if (now_ >= turnEnd_) passTurn(until);
  }
}

bool Clock::waitFor(const Work& work) {
  while (!work.finished && !running_.empty()) {
    step(INFINITY);
    if (now_ >= turnEnd_) passTurn(now_);
  }
  return work.finished;
}

void Clock::release(const WorkPtr& work, Work& earlier) {
  if (!earlier.finished) {
    earlier.followers.push_back(work);
  } else if (--work->waitingFor == 0) {
    ready_.push_back(work);
    dispatch();
  }
}

void Clock::step(double limit) {
  if (ratesStale_) share();
  now_ = std::min({limit, nextEnd_, turnEnd_});
  if (now_ >= nextEnd_) endFlows();
}

void Clock::listRoutes() {
  routes_.clear();
  for (const Running& running : running_) routes_.push_back(running.left.route);
}

void Clock::share() {
  listRoutes();
  routes_.insert(routes_.end(), othersRoutes_.begin(), othersRoutes_.end());
  links_.share(routes_, rates_);
  nextEnd_ = INFINITY;
  for (std::size_t i = 0; i < running_.size(); ++i) {
    Running& running = running_[i];
    running.left.amount = std::max(0.0, running.left.amount - running.rate * (now_ - ratesSince_));
    running.rate = rates_[i];
    running.end = now_ + running.left.amount / running.rate;
    nextEnd_ = std::min(nextEnd_, running.end);
  }
  ratesSince_ = now_;
  ratesStale_ = false;
}

void Clock::endFlows() {
  for (std::size_t i = 0; i < running_.size();) {
    if (running_[i].end > now_) {
      ++i;
      continue;
    }
    const WorkPtr work = std::move(running_[i].work);
    running_.erase(running_.begin() + static_cast<std::ptrdiff_t>(i));
    if (--work->waitingFor > 0) continue;
    finish(*work);
    auto& queue = engines_[work->engine];
    queue.pop_front();
    if (!queue.empty()) run(queue.front());
    if (work->engine < kMaxGpus) ledger_.own().computing[work->engine] = !queue.empty();
  }
  ratesStale_ = true;
  dispatch();
}

void Clock::passTurn(double limit) {
  listRoutes();
  // With nothing running, nothing that the others do before `limit` can matter.
  const double resume = turns_->pass(running_.empty() ? std::max(now_, limit) : now_, routes_);
  othersRoutes_ = turns_->othersRoutes();
  ratesStale_ = true;
  turnEnd_ = (std::floor(resume / Turns::kLength) + 1) * Turns::kLength;
  while (now_ < resume) step(resume);
}

void Clock::dispatch() {
  for (; !ready_.empty(); ready_.pop_front()) {
    const WorkPtr work = ready_.front();
    if (work->flows.empty()) {
      finish(*work);
      continue;
    }
    auto& queue = engines_[work->engine];
    auto position = queue.end();
    while (position - queue.begin() > 1 && position[-1]->priority > work->priority) --position;
    queue.insert(position, work);
    if (queue.size() == 1) run(work);
    if (work->engine < kMaxGpus) ledger_.own().computing[work->engine] = true;
  }
}

void Clock::run(const WorkPtr& work) {
  for (const Flow& flow : work->flows) running_.push_back({work, flow});
  work->waitingFor = work->flows.size();
  ratesStale_ = true;
}

void Clock::finish(Work& work) {
  work.finished = true;
  work.finishTime = now_;
  for (WorkPtr& follower : work.followers) {
    if (--follower->waitingFor == 0) ready_.push_back(std::move(follower));
  }
  work.followers.clear();
}

}  // namespace huvm::emulator
