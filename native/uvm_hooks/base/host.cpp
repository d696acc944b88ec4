#include "base/host.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "base/sizes.h"

namespace huvm {
namespace {

/// The start of a file, or nothing.
std::string head(const std::string& path) {
  std::string text(8 * kKiB, '\0');
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return "";
  text.resize(std::max<ssize_t>(read(file, text.data(), text.size()), 0));
  close(file);
  return text;
}

/// The rest of the line after `key`.
std::string after(const std::string& text, const std::string& key) {
  const std::size_t at = text.find(key);
  return at == std::string::npos ? "" : text.substr(at + key.size(), text.find('\n', at) - at - key.size());
}

std::size_t number(const std::string& text, std::size_t otherwise) {
  char* end = nullptr;
  const std::size_t value = std::strtoull(text.c_str(), &end, 10);
  return end == text.c_str() ? otherwise : value;
}

std::size_t cgroupRoom(const std::string& root, std::string group, const char* limitFile, const char* usageFile) {
  std::size_t room = SIZE_MAX;
  while (true) {
    const std::string folder = root + group + "/";
    // The kernel drops cached files before it refuses memory.
    const std::size_t cached = number(after(head(folder + "memory.stat"), "inactive_file "), 0);
    const std::size_t used = excess(number(head(folder + usageFile), 0), cached);
    room = std::min(room, excess(number(head(folder + limitFile), SIZE_MAX), used));
    if (group.find('/') == std::string::npos) return room;
    group.resize(group.rfind('/'));
  }
}

}  // namespace

std::size_t availableHostBytes() {
  const std::string groups = "\n" + head("/proc/self/cgroup");
  return std::min({
      number(after(head("/proc/meminfo"), "MemAvailable:"), SIZE_MAX / kKiB) * kKiB,
      cgroupRoom("/sys/fs/cgroup", after(groups, "0::"), "memory.max", "memory.current"),
      cgroupRoom("/sys/fs/cgroup/memory", after(groups, ":memory:"), "memory.limit_in_bytes", "memory.usage_in_bytes"),
  });
}

std::string commandLine() {
  std::string text = head("/proc/self/cmdline").substr(0, 512);
  while (!text.empty() && text.back() == '\0') text.pop_back();
  std::replace(text.begin(), text.end(), '\0', ' ');
  return text;
}

}  // namespace huvm
