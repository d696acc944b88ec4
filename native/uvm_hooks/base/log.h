#pragma once

#include <cstddef>
#include <string>

namespace huvm {

/// Writes one line to stderr. After a hundred lines it falls silent, so that a loop of failures cannot flood a log.
[[gnu::format(printf, 1, 2)]] void say(const char* format, ...);

/// Ends the job at once, where going on could give wrong results. Its exit status is 70.
[[noreturn]] void stopJob(const std::string& reason);

std::string formatSize(std::size_t bytes);

}  // namespace huvm
