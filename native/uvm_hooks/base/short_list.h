#pragma once

#include <array>
#include <cstddef>
#include <vector>

namespace huvm {

/// A list that takes no heap while it is short. Every call of the job's makes and copies several.
template <typename Item, std::size_t kShort>
class ShortList {
 public:
  using value_type = Item;

  void push_back(const Item& item) {
    if (long_.empty() && size_ < kShort) {
      short_[size_++] = item;
      return;
    }
    if (long_.empty()) long_.assign(short_.begin(), short_.end());
    long_.push_back(item);
    size_ = 0;
  }

  /// Keeps the first `size` items.
  void truncate(std::size_t size) {
    if (long_.empty())
      size_ = size;
    else
      long_.resize(size);
  }

  [[nodiscard]] std::size_t size() const { return size_ + long_.size(); }
  [[nodiscard]] bool empty() const { return begin() == end(); }
  [[nodiscard]] const Item* begin() const { return long_.empty() ? short_.data() : long_.data(); }
  [[nodiscard]] const Item* end() const { return begin() + size_ + long_.size(); }
  Item* begin() { return long_.empty() ? short_.data() : long_.data(); }
  Item* end() { return begin() + size_ + long_.size(); }

 private:
  std::array<Item, kShort> short_{};
  /// 0 once the list is long.
  std::size_t size_ = 0;
  std::vector<Item> long_;
};

}  // namespace huvm
