#pragma once

#include <chrono>

namespace huvm {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using namespace std::chrono_literals;

}  // namespace huvm
