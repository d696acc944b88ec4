#pragma once

#include <cstddef>
#include <string>

namespace huvm {

/// Writes one line to stderr. After a hundred lines it falls silent, so that a loop of failures cannot flood a log.
[[gnu::format(printf, 1, 2)]] void say(const char* format, ...);

std::string formatSize(std::size_t bytes);

}  // namespace huvm
