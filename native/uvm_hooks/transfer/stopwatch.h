#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "protocol/journal.h"
#include "transfer/stream.h"

namespace huvm {

/// Times launches and copies with a pair of events each, and journals the times once they are known.
class Stopwatch {
 public:
  Stopwatch(CUcontext context, Journal& journal) : context_(context), journal_(journal) {}
  /// Only once the context has ended, and its events with it.
  ~Stopwatch();

  /// Null while the stopwatch is off. Comes after the stream's waits, so that stalls are left out.
  CUevent start(const Stream& stream);
  void stopLaunch(CUevent start, const Stream& stream, std::uint64_t serial);
  void stopCopy(CUevent start, const Stream& stream, Place from, Place to, std::size_t bytes);
  void stopRemake(CUevent start, const Stream& stream);
  /// Journals what has finished, in order.
  void harvest();
  /// For a donor's context that is about to go, with its work done.
  void forget(CUcontext context);

  bool on = false;

 private:
  struct Span {
    CUcontext context;
    CUevent start;
    CUevent end;
    /// The record, up to its times.
    std::string head;
  };
  /// Events compare only within a context, and as floats, so each context has a recent event of known time.
  struct Clock {
    Stream* idle = nullptr;
    CUevent base = nullptr;
    double baseNs = 0;
    std::vector<CUevent> spare;
  };

  Clock& clockOf(CUcontext context);
  CUevent record(Clock& clock, const Stream& stream);
  CUevent now(Clock& clock);
  void stop(CUevent start, const Stream& stream, Writer& head);

  CUcontext context_;
  Journal& journal_;
  std::map<CUcontext, Clock> clocks_;
  std::deque<Span> spans_;
};

}  // namespace huvm
