#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace huvm {

/// The HUVM_* variables, as docs/commands.md describes them.
struct Config {
  std::optional<std::size_t> gpuMemory;
  std::optional<std::size_t> hostMemory;
  std::optional<std::size_t> reportMemory;
  std::size_t blockThreshold = 0;
  std::size_t unpagedBelow = 0;
  std::vector<std::size_t> loopbackPeers;
  std::vector<std::string> donorGpus;
  std::string socket;
  std::string job;
  double weight = 1;
  std::string policy;
  std::string recorder;
  bool recorderTimed = false;
  bool choseAllocator = false;
  bool inPlace = false;
  bool check = false;
  /// Only the policy `full` remakes.
  bool recompute = false;
  bool writeThrough = false;
  bool lockstep = false;
  /// In lockstep, how many calls the job makes between two exchanges with the daemon.
  std::size_t lockstepCalls = 0;
  bool quiet = false;
};

/// Read on first use. A value that makes no sense ends the process with a message: guessing could ignore a limit.
const Config& config();

std::vector<std::string> splitAtCommas(const std::string& text);

}  // namespace huvm
