#pragma once

#include <cstddef>
#include <random>

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : random_(seed) {}

  std::size_t below(std::size_t limit) { return random_() % limit; }
  Dice fork() { return Dice(random_()); }
  auto& pick(auto& choices) { return choices[below(std::size(choices))]; }

 private:
  std::mt19937_64 random_;
};
