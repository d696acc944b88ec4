#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "protocol/wire.h"

namespace huvm {

/// Where a piece's bytes are. Donor `i` is `kFirstDonor + i`.
using Place = std::uint32_t;
constexpr Place kCard = 0;
constexpr Place kHost = 1;
constexpr Place kFirstDonor = 2;

/// src/protocol/records.ts describes them and their fields.
enum class Record : std::uint8_t {
  reset,
  alloc,
  free,
  launch,
  kernel,
  copy,
  mapped,
  plan,
  launchTime,
  copyTime,
  remade,
  remakeTime,
  emptied,
  lodged,
  unlodged,
  phase
};

/// Bytes copied.
struct Traffic {
  std::uint64_t toPeer = 0;
  std::uint64_t fromPeer = 0;
  std::uint64_t toHost = 0;
  std::uint64_t fromHost = 0;

  void add(Place from, Place to, std::size_t bytes) {
    if (from == kHost) fromHost += bytes;
    if (to == kHost) toHost += bytes;
    if (from == kCard && to != kHost) toPeer += bytes;
    if (to == kCard && from != kHost) fromPeer += bytes;
  }
};

/// src/protocol/messages.ts describes them.
struct Counters : Traffic {
  std::uint64_t launches = 0;
  std::uint64_t faults = 0;
  std::uint64_t prefetches = 0;
  std::uint64_t stallNs = 0;
  std::uint64_t mappingCalls = 0;
  std::uint64_t remadeBytes = 0;
  std::uint64_t reruns = 0;
  std::uint64_t remakeNs = 0;
  std::uint64_t inPlaceNs = 0;
  std::uint64_t overheadNs = 0;
  std::uint64_t timedNs = 0;
  std::uint64_t inPlaceLaunchBytes = 0;
  std::uint64_t inPlaceBlockBytes = 0;
  std::uint64_t tensorsCut = 0;
};

/// What a pager saw and did since its tenant last took it. The hot path only appends.
class Journal {
 public:
  template <typename... Numbers>
  void add(Record record, Numbers... fields) {
    if (on) writer.number(record, fields...);
  }

  void copied(Place from, Place to, std::size_t bytes) {
    counters.add(from, to, bytes);
    add(Record::copy, from, to, bytes);
  }

  void remade(std::size_t bytes, std::size_t reruns) {
    counters.remadeBytes += bytes;
    counters.reruns += reruns;
    add(Record::remade, bytes, reruns);
  }

  void mapped(std::uint64_t calls) {
    counters.mappingCalls += calls;
    if (calls > 0) add(Record::mapped, calls);
  }

  /// Records a kernel's name, unless that has been done before.
  void introduce(std::uint32_t kernel, const std::string& name) {
    if (kernel >= introduced_.size()) introduced_.resize(kernel + 1);
    if (!introduced_[kernel]) writer.number(Record::kernel, kernel).text(name);
    introduced_[kernel] = true;
  }

  /// Off while nobody listens.
  bool on = false;
  Writer writer;
  Counters counters;

 private:
  std::vector<bool> introduced_;
};

}  // namespace huvm
