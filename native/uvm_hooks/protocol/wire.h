// The bytes on the socket. src/protocol/wire.ts is the other end, and describes them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace huvm {

constexpr std::uint64_t kProtocolVersion = 6;
constexpr std::size_t kMaxMessageBytes = std::size_t{16} << 20;

enum class Message : std::uint8_t {
  hello = 1,
  records,
  stats,
  sync,
  leases,
  plan,
  timing,
  synced,
  limits,
  verdict,
  refusal = 63
};

struct ProtocolError {
  std::string reason;
};

class Writer {
 public:
  template <typename... Numbers>
  Writer& number(Numbers... values) {
    (put(static_cast<std::uint64_t>(values)), ...);
    return *this;
  }

  Writer& text(std::string_view value) {
    put(value.size());
    bytes += value;
    return *this;
  }

  template <typename Numbers>
  Writer& list(const Numbers& values) {
    put(values.size());
    for (const auto value : values) put(value);
    return *this;
  }

  std::string bytes;

 private:
  void put(std::uint64_t value) {
    for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
    bytes += static_cast<char>(value);
  }
};

class Reader {
 public:
  explicit Reader(std::string_view body) : rest_(body) {}

  std::uint64_t number() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 56 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<unsigned char>(rest_.front());
      rest_.remove_prefix(1);
      value |= std::uint64_t{byte & 127U} << shift;
      if (byte < 128) return value;
    }
    throw ProtocolError{"a number is cut short or too large"};
  }

  std::uint64_t below(std::uint64_t limit) {
    const std::uint64_t value = number();
    if (value >= limit) throw ProtocolError{"a number is out of range"};
    return value;
  }

  /// A list's length. Every item takes at least a byte.
  std::size_t count() { return below(rest_.size()); }

  std::string_view text() {
    const std::size_t bytes = number();
    if (bytes > rest_.size()) throw ProtocolError{"a text is cut short"};
    return std::exchange(rest_, rest_.substr(bytes)).substr(0, bytes);
  }

 private:
  std::string_view rest_;
};

}  // namespace huvm
