#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

namespace huvm::emulator {

/// Bytes, kept sparsely and without loss. A page is only its stamp, the first 8 bytes, until something other than zero
/// is written to the rest of it. So a replay that only stamps pages needs 8 bytes for each 256 KiB.
class Storage {
 public:
  static constexpr std::size_t kPage = std::size_t{256} << 10;
  static constexpr std::size_t kStamp = sizeof(std::uint64_t);

  explicit Storage(std::size_t bytes) : bytes_(bytes), stamps_((bytes + kPage - 1) / kPage) {}
  /// Stands for memory that the program itself can reach.
  explicit Storage(void* plain) : plain_(static_cast<char*>(plain)) {}

  void read(std::size_t offset, void* to, std::size_t bytes) const;
  void write(std::size_t offset, const void* from, std::size_t bytes);
  /// Repeats the four bytes of `pattern`, starting with the first.
  void fill(std::size_t offset, std::uint32_t pattern, std::size_t bytes);
  void copy(std::size_t offset, const Storage& from, std::size_t fromOffset, std::size_t bytes);

  /// Calls visit(word, its distance from `offset`) for the whole words of an aligned range, but may pass over those
  /// that are 0.
  template <typename Visit>
  void eachWord(std::size_t offset, std::size_t bytes, Visit visit) const {
    const auto visitAll = [&](const char* data, std::size_t size, std::size_t done) {
      for (std::size_t at = 0; at + kStamp <= size; at += kStamp) {
        // A body is mostly zeros, which the C library compares far faster.
        static constexpr std::array<char, 1024> kZeros{};
        if (at % kZeros.size() == 0 && at + kZeros.size() <= size &&
            std::memcmp(data + at, kZeros.data(), kZeros.size()) == 0) {
          at += kZeros.size() - kStamp;
          continue;
        }
        std::uint64_t word = 0;
        std::memcpy(&word, data + at, kStamp);
        if (word != 0) visit(word, done + at);
      }
    };
    if (plain_ != nullptr) return visitAll(plain_ + offset, bytes, 0);
    eachPart(offset, bytes, [&](std::size_t page, std::size_t within, std::size_t part, std::size_t done) {
      if (within < kStamp) return visit(stamps_[page], done);
      if (bodyOf(page) != nullptr) visitAll(bodyOf(page) + within, part, done);
    });
  }

  /// The stamps from `offset` on, or null unless that is the start of a sparse page.
  std::uint64_t* stampsAt(std::size_t offset) {
    return plain_ == nullptr && offset % kPage == 0 ? &stamps_[offset / kPage] : nullptr;
  }
  /// Moves the bytes to zeroed memory that the program can reach.
  void moveTo(void* plain);
  [[nodiscard]] void* plain() const { return plain_; }

 private:
  /// A whole page, whose first 8 bytes are unused; empty while all is zero.
  using Body = std::vector<char>;

  [[nodiscard]] const char* bodyOf(std::size_t page) const;
  char* makeBody(std::size_t page);
  void zero(std::size_t offset, std::size_t bytes);
  /// Splits a range into parts that lie in one stamp or in one body: visit(page, offset in it, bytes, bytes so far).
  template <typename Visit>
  static void eachPart(std::size_t offset, std::size_t bytes, Visit visit) {
    for (std::size_t done = 0; done < bytes;) {
      const std::size_t within = (offset + done) % kPage;
      const std::size_t part = std::min(bytes - done, (within < kStamp ? kStamp : kPage) - within);
      visit((offset + done) / kPage, within, part, done);
      done += part;
    }
  }

  std::size_t bytes_ = 0;
  char* plain_ = nullptr;
  std::vector<std::uint64_t> stamps_;
  /// Empty until one page has a body.
  std::vector<Body> bodies_;
};

}  // namespace huvm::emulator
