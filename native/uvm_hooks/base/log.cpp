#include "base/log.h"

#include <sysexits.h>
#include <unistd.h>

#include <atomic>
#include <cstdarg>
#include <cstdio>

#include "base/sizes.h"

namespace huvm {
namespace {

/// One write, past stdio: the job's buffers and locks are not ours to use.
void writeLine(const std::string& text) {
  const std::string line = "huvm: " + text + "\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace

void say(const char* format, ...) {
  static std::atomic<int> linesLeft{100};
  if (linesLeft.load() <= 0) return;
  --linesLeft;
  char text[512];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  writeLine(text);
}

void stopJob(const std::string& reason) {
  writeLine("stopping the job: " + reason);
  _exit(EX_SOFTWARE);
}

std::string formatSize(std::size_t bytes) {
  char text[32];
  if (bytes >= kGiB) {
    std::snprintf(text, sizeof text, "%.1f GiB", static_cast<double>(bytes) / kGiB);
  } else if (bytes >= kMiB) {
    std::snprintf(text, sizeof text, "%zu MiB", bytes / kMiB);
  } else {
    std::snprintf(text, sizeof text, "%zu B", bytes);
  }
  return text;
}

}  // namespace huvm
