#include "base/config.h"

#include <unistd.h>

#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <string_view>

#include "base/log.h"
#include "base/sizes.h"

namespace huvm {
namespace {

std::string variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

[[noreturn]] void refuse(const char* name, const char* expected) {
  say("%s=%s is not %s", name, variable(name).c_str(), expected);
  _exit(2);
}

/// The same forms as parseSize in src/sizes.ts. Digits are read by hand, since strtod obeys the job's locale.
std::size_t parseSize(const char* name, const std::string& text) {
  double digits = 0;
  double divisor = 0;
  bool hasDigit = false;
  std::string unit;
  for (const unsigned char letter : text) {
    if (std::isdigit(letter) != 0 && unit.empty()) {
      digits = digits * 10 + (letter - '0');
      divisor *= 10;
      hasDigit = true;
    } else if (letter == '.' && divisor == 0 && unit.empty()) {
      divisor = 1;
    } else if (std::isspace(letter) == 0) {
      unit += static_cast<char>(std::tolower(letter));
    }
  }
  const std::size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit[0]) + 1;
  const std::string suffix = unit.substr(power > 0 ? 1 : 0);
  const bool known = suffix.empty() || suffix == "b" || (power > 0 && (suffix == "i" || suffix == "ib"));
  const double bytes = digits / std::max(divisor, 1.0) * std::pow(suffix == "b" ? 1000 : 1024, power);
  if (!hasDigit || !known || bytes >= 0x1p53) refuse(name, "a size (try 16g, 10.7GiB, 512m or 16GB)");
  return static_cast<std::size_t>(bytes);
}

std::optional<std::size_t> size(const char* name) {
  const std::string text = variable(name);
  return text.empty() ? std::nullopt : std::optional(parseSize(name, text));
}

bool flag(const char* name) { return variable(name, "0") != "0"; }

double weight() {
  const std::string text = variable("HUVM_WEIGHT", "1");
  double value = 0;
  const bool whole = std::from_chars(text.data(), text.data() + text.size(), value).ptr == text.data() + text.size();
  if (!whole || !(value >= 0.001 && value <= 1000)) refuse("HUVM_WEIGHT", "a number from 0.001 to 1000");
  return value;
}

Config readConfig() {
  Config result;
  result.gpuMemory = size("HUVM_GPU_MEMORY");
  result.hostMemory = size("HUVM_HOST_MEMORY");
  result.reportMemory = size("HUVM_REPORT_MEMORY");
  result.blockThreshold = size("HUVM_BLOCK_THRESHOLD").value_or(kPageBytes);
  if (result.blockThreshold > kPageBytes) refuse("HUVM_BLOCK_THRESHOLD", "2 MiB or less");
  result.unpagedBelow = size("HUVM_UNPAGED_BELOW").value_or(0);
  for (const std::string& text : splitAtCommas(variable("HUVM_LOOPBACK_PEER"))) {
    result.loopbackPeers.push_back(parseSize("HUVM_LOOPBACK_PEER", text));
  }
  result.donorGpus = splitAtCommas(variable("HUVM_DONOR_GPUS"));
  result.socket = variable("HUVM_SOCKET", "/run/huvm/huvm.sock");
  result.job = variable("HUVM_JOB");
  result.weight = weight();
  result.policy = variable("HUVM_POLICY");
  result.recorder = variable("HUVM_RECORDER");
  result.recorderTimed = flag("HUVM_RECORDER_TIMED");
  result.writeThrough = flag("HUVM_WRITE_THROUGH");
  result.choseAllocator = flag("HUVM_CHOSE_ALLOCATOR");
  result.lockstep = flag("HUVM_LOCKSTEP");
  result.lockstepCalls = size("HUVM_LOCKSTEP").value_or(0);
  if (result.lockstepCalls == 1) result.lockstepCalls = 1024;
  result.quiet = flag("HUVM_QUIET");
  const std::string mode = variable("HUVM_MODE", "paged");
  if (mode != "paged" && mode != "check" && mode != "in-place") refuse("HUVM_MODE", "paged, check or in-place");
  result.check = mode == "check";
  result.inPlace = mode == "in-place";
  const std::string recompute = variable("HUVM_RECOMPUTE", "auto");
  if (recompute != "auto" && recompute != "off") refuse("HUVM_RECOMPUTE", "auto or off");
  const bool isFull = result.policy.empty() || result.policy == "full" || result.policy == "no-borrow";
  result.recompute = recompute == "auto" && mode == "paged" && isFull;
  return result;
}

}  // namespace

const Config& config() {
  // Never destroyed, like all of the hook's state: jobs still call the driver from their own static destructors.
  static const Config& instance = *new Config(readConfig());
  return instance;
}

std::vector<std::string> splitAtCommas(const std::string& text) {
  std::vector<std::string> items;
  for (std::size_t begin = 0; begin < text.size();) {
    const std::size_t end = std::min(text.find(',', begin), text.size());
    items.push_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return items;
}

}  // namespace huvm
