// Stream capture, and what a program may not do beside one. A call that breaks these rules invalidates the capture.
#pragma once

#include "emulator/driver/graph.h"

namespace huvm::emulator {

struct Capture {
  CUgraph graph;
  int mode;
  const Thread* thread;
  /// The first is the one on which it began.
  std::vector<std::shared_ptr<Stream>> streams;
  /// The nodes that no other depends on.
  std::vector<CUgraphNode> leaves{};
  bool invalidated = false;
};

void beginCapture(const std::shared_ptr<Stream>& stream, int mode);
CUgraph endCapture(Stream& stream);
/// Ends the captures that began on streams that have been destroyed.
void dropOrphanedCaptures();
/// The CU_STREAM_CAPTURE_STATUS.
int captureStatus(const Stream& stream);

// These two take a stream that is being captured.
void captureNode(Stream& stream, Action action);
void captureRecord(const Stream& stream, Event& event);
/// The stream or the event is captured. A stream that is not joins the event's capture.
void captureWait(const std::shared_ptr<Stream>& stream, const Event& event);

// For calls that run or await real work.
void requireUncaptured(const Stream& stream);
void requireUncaptured(const Event& event);
void requireUncaptured(const Context& context);
/// For the calls that the driver's manual calls "potentially unsafe", which the thread's capture mode may forbid.
void requireUnsafeCallsAllowed();

}  // namespace huvm::emulator
