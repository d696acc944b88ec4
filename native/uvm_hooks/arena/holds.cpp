#include "arena/holds.h"

#include <algorithm>
#include <utility>

namespace huvm {

bool Holds::holdsUp(const Stream* stream) const {
  return std::ranges::any_of(holds_, [&](const Hold& hold) { return hold.until.stream == stream; });
}

void Holds::defer(const Stream* stream, std::size_t bytes, std::function<void()> letGo) {
  Hold& latest =
      *std::find_if(holds_.rbegin(), holds_.rend(), [&](const Hold& hold) { return hold.until.stream == stream; });
  latest.bytes += bytes;
  latest.deferred.push_back(std::move(letGo));
}

void Holds::release() {
  for (auto hold = holds_.begin(); hold != holds_.end();) {
    const bool passed = Fences(hold->until).passed();
    if (passed) std::ranges::for_each(hold->deferred, [](const auto& letGo) { letGo(); });
    hold = passed ? holds_.erase(hold) : std::next(hold);
  }
}

void Holds::await(Lock& lock) {
  Fences fences;
  for (Hold& hold : holds_) {
    if (!std::exchange(hold.awaited, true)) fences.add(hold.until);
  }
  fences.awaitBriefly(lock);
  release();
}

std::size_t Holds::bytes() const {
  std::size_t bytes = 0;
  for (const Hold& hold : holds_) bytes += hold.bytes;
  return bytes;
}

}  // namespace huvm
