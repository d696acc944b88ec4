#include "tenant/socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "base/lock.h"

namespace huvm {
namespace {

bool isShared(std::string path) {
  for (std::size_t slash = path.rfind('/'); slash != std::string::npos; slash = path.rfind('/')) {
    path.resize(slash);
    struct stat folder {};
    if (stat((path + "/").c_str(), &folder) != 0 || (folder.st_mode & S_IWOTH) != 0) return true;
  }
  return false;
}

/// src/daemon/trust.ts has the same rule, and its reason.
bool isImpostor(int file, const std::string& path) {
  ucred peer{};
  socklen_t bytes = sizeof peer;
  if (getsockopt(file, SOL_SOCKET, SO_PEERCRED, &peer, &bytes) != 0) return true;
  if (peer.uid == 0 || peer.uid == geteuid()) return false;
  char resolved[PATH_MAX];
  return realpath(path.c_str(), resolved) == nullptr || isShared(path) || isShared(resolved);
}

}  // namespace

bool Socket::connect(const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  if (path.empty() || path.size() >= sizeof address.sun_path) return false;
  path.copy(address.sun_path, path.size());
  file_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (isOpen() && ::connect(file_, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) close();
  if (isOpen() && isImpostor(file_, path)) {
    close();
    throw ProtocolError{"another user listens at " + path + ", in a folder that anybody can write to"};
  }
  return isOpen();
}

void Socket::close() {
  if (isOpen()) ::close(file_);
  file_ = -1;
  outbox_.clear();
  inbox_.clear();
}

void Socket::send(Message type, std::string_view body) {
  if (outbox_.size() + body.size() >= kMaxMessageBytes) close();
  if (!isOpen()) return;
  const auto length = static_cast<std::uint32_t>(1 + body.size());
  outbox_.append(reinterpret_cast<const char*>(&length), sizeof length).append(1, static_cast<char>(type)).append(body);
}

bool Socket::flush(Time deadline) {
  while (!outbox_.empty()) {
    const ssize_t sent = ::send(file_, outbox_.data(), outbox_.size(), MSG_NOSIGNAL);
    if (sent >= 0) {
      outbox_.erase(0, sent);
    } else if (!retries(POLLOUT, deadline)) {
      return false;
    }
  }
  return true;
}

std::optional<std::string> Socket::receive(Time deadline) {
  while (isOpen()) {
    std::uint32_t length = 0;
    if (inbox_.size() >= sizeof length) std::memcpy(&length, inbox_.data(), sizeof length);
    if (length > kMaxMessageBytes) throw ProtocolError{"a message is too long"};
    if (inbox_.size() >= sizeof length + length) {
      std::string body = inbox_.substr(sizeof length, length);
      inbox_.erase(0, sizeof length + length);
      return body;
    }
    char buffer[16384];
    const ssize_t received = recv(file_, buffer, sizeof buffer, 0);
    if (received > 0) {
      inbox_.append(buffer, received);
    } else if (received == 0) {
      close();
    } else if (!retries(POLLIN, deadline)) {
      break;
    }
  }
  return std::nullopt;
}

void Socket::hangUp(Time deadline) {
  if (isOpen() && flush(deadline)) {
    shutdown(file_, SHUT_WR);
    pollfd wanted{file_, POLLRDHUP, 0};
    while (Clock::now() < deadline && poll(&wanted, 1, 100) <= 0) {
    }
  }
  close();
}

/// After a call that failed: whether to try it again.
bool Socket::retries(short events, Time deadline) {
  if (errno != EAGAIN && errno != EINTR) close();
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
  if (!isOpen() || left <= 0) return false;
  assertUnlocked();
  pollfd wanted{file_, events, 0};
  poll(&wanted, 1, static_cast<int>(left));
  return true;
}

}  // namespace huvm
