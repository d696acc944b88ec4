#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "protocol/wire.h"

namespace huvm {

using Clock = std::chrono::steady_clock;

/// Messages over a Unix socket. It blocks only until the deadlines that it is given, and any failure just closes it.
class Socket {
 public:
  Socket() = default;
  ~Socket() { close(); }
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;

  /// Throws ProtocolError if whoever listens there cannot be trusted.
  bool connect(const std::string& path);
  void close();
  [[nodiscard]] bool isOpen() const { return file_ >= 0; }

  /// Queues a message. If the other end has stopped reading, so that too much is queued, this closes the socket.
  void send(Message type, std::string_view body = {});
  /// True once nothing is queued.
  bool flush(Clock::time_point deadline = {});
  /// The body of the next message, type included.
  std::optional<std::string> receive(Clock::time_point deadline = {});
  /// Says that no more will be sent, and waits for the other end to close.
  void hangUp(Clock::time_point deadline);

 private:
  bool retries(short events, Clock::time_point deadline);

  int file_ = -1;
  std::string outbox_;
  std::string inbox_;
};

}  // namespace huvm
