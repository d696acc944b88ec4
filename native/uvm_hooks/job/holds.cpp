#include "job/holds.h"

#include <algorithm>
#include <atomic>
#include <utility>

namespace huvm {
namespace {

std::atomic<int> count = 0;

}  // namespace

Holds::~Holds() { count -= static_cast<int>(holds_.size()); }

bool Holds::exist() { return count.load(std::memory_order_relaxed) > 0; }

void Holds::open(Stream& stream) {
  holds_.push_back({stream.tail()});
  ++count;
}

bool Holds::holdsUp(const Stream* stream) const {
  return std::ranges::any_of(holds_, [&](const Hold& hold) { return hold.until.stream == stream; });
}

bool Holds::needsNewHold(const Stream& stream) const {
  // The stream's own latest hold lasts as long as those that were opened before it, but not as long as later ones.
  for (auto hold = holds_.rbegin(); hold != holds_.rend() && hold->until.stream != &stream; ++hold) {
    if (stream.synchronizesWith(*hold->until.stream)) return true;
  }
  return false;
}

void Holds::defer(const Stream* stream, std::size_t bytes, std::function<void()> letGo) {
  Hold& latest =
      *std::find_if(holds_.rbegin(), holds_.rend(), [&](const Hold& hold) { return hold.until.stream == stream; });
  latest.bytes += bytes;
  latest.deferred.push_back(std::move(letGo));
}

void Holds::release() {
  for (auto hold = holds_.begin(); hold != holds_.end();) {
    if (!Fences(hold->until).poll()) {
      ++hold;
      continue;
    }
    for (const auto& letGo : hold->deferred) letGo();
    hold = holds_.erase(hold);
    --count;
  }
}

void Holds::await(Lock& lock) {
  Fences fences;
  for (Hold& hold : holds_) {
    if (!std::exchange(hold.awaited, true)) fences.add(hold.until);
  }
  fences.awaitFor(1s, lock);
  release();
}

std::size_t Holds::bytes() const {
  std::size_t bytes = 0;
  for (const Hold& hold : holds_) bytes += hold.bytes;
  return bytes;
}

}  // namespace huvm
