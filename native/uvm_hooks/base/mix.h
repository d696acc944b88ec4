#pragma once

#include <cstdint>

namespace huvm {

/// Each bit of the result depends on all of `value`. The constants are those of the SplitMix64 generator.
constexpr std::uint64_t mix(std::uint64_t value) {
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return value ^ value >> 31;
}

}  // namespace huvm
