#include "emulator/memory/storage.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace huvm::emulator {
namespace {

bool allZero(const char* data, std::size_t bytes) {
  return data[0] == 0 && std::memcmp(data, data + 1, bytes - 1) == 0;
}

}  // namespace

const char* Storage::bodyOf(std::size_t page) const {
  return bodies_.empty() || bodies_[page].empty() ? nullptr : bodies_[page].data();
}

char* Storage::makeBody(std::size_t page) {
  bodies_.resize(stamps_.size());
  bodies_[page].resize(std::min(kPage, bytes_ - page * kPage));
  return bodies_[page].data();
}

void Storage::read(std::size_t offset, void* to, std::size_t bytes) const { Storage(to).copy(0, *this, offset, bytes); }

void Storage::write(std::size_t offset, const void* from, std::size_t bytes) {
  if (plain_ != nullptr) {
    std::memmove(plain_ + offset, from, bytes);
    return;
  }
  eachPart(offset, bytes, [&](std::size_t page, std::size_t within, std::size_t part, std::size_t done) {
    const char* data = static_cast<const char*>(from) + done;
    if (within < kStamp) {
      std::memmove(reinterpret_cast<char*>(&stamps_[page]) + within, data, part);
    } else if (bodyOf(page) != nullptr || !allZero(data, part)) {
      std::memmove(makeBody(page) + within, data, part);
    }
  });
}

void Storage::zero(std::size_t offset, std::size_t bytes) {
  if (plain_ != nullptr) {
    std::memset(plain_ + offset, 0, bytes);
    return;
  }
  eachPart(offset, bytes, [&](std::size_t page, std::size_t within, std::size_t part, std::size_t) {
    if (within < kStamp) {
      std::memset(reinterpret_cast<char*>(&stamps_[page]) + within, 0, part);
    } else if (bodyOf(page) != nullptr && part == kPage - kStamp) {
      bodies_[page] = Body();
    } else if (bodyOf(page) != nullptr) {
      std::memset(makeBody(page) + within, 0, part);
    }
  });
}

void Storage::fill(std::size_t offset, std::uint32_t pattern, std::size_t bytes) {
  if (pattern == 0) {
    zero(offset, bytes);
    return;
  }
  std::array<std::uint32_t, 1024> run{};
  run.fill(pattern);
  for (std::size_t done = 0; done < bytes; done += sizeof run) {
    write(offset + done, run.data(), std::min(sizeof run, bytes - done));
  }
}

void Storage::copy(std::size_t offset, const Storage& from, std::size_t fromOffset, std::size_t bytes) {
  if (from.plain_ != nullptr) {
    write(offset, from.plain_ + fromOffset, bytes);
    return;
  }
  // Nearly all that a replay copies is whole pages without bodies.
  if (stampsAt(offset) != nullptr && fromOffset % kPage == 0 && bodies_.empty() && from.bodies_.empty()) {
    const std::size_t pages = bytes / kPage;
    std::memmove(stampsAt(offset), &from.stamps_[fromOffset / kPage], pages * kStamp);
    offset += pages * kPage;
    fromOffset += pages * kPage;
    bytes -= pages * kPage;
  }
  eachPart(fromOffset, bytes, [&](std::size_t page, std::size_t within, std::size_t part, std::size_t done) {
    const char* data = within < kStamp ? reinterpret_cast<const char*>(&from.stamps_[page]) : from.bodyOf(page);
    if (data != nullptr) {
      write(offset + done, data + within, part);
    } else {
      zero(offset + done, part);
    }
  });
}

void Storage::moveTo(void* plain) {
  Storage moved(plain);
  for (std::size_t page = 0; page < stamps_.size(); ++page) {
    if (stamps_[page] == 0 && bodyOf(page) == nullptr) continue;
    moved.copy(page * kPage, *this, page * kPage, std::min(kPage, bytes_ - page * kPage));
  }
  *this = std::move(moved);
}

}  // namespace huvm::emulator
