// Tables of one pointer each, which are written in every way that there is, and followed by a kernel.
#pragma once

#include <vector>

#include "dice.h"
#include "model.h"

inline CUfunction publisher;

class Tables {
 public:
  explicit Tables(Model& model) : model_(model) { CALL(cuEventCreate(&pinned_.used, CU_EVENT_DISABLE_TIMING)); }

  /// Points one of the two lasting tables at a buffer. It may be followed much later.
  void point(const Buffer& target, Dice& dice) {
    const bool onCard = dice.below(3) > 0;
    const std::size_t way = dice.below(kWays);
    if (onCard && lasting_.address == 0 && !model_.allocate(lasting_)) return;
    write(onCard ? lasting_ : pinned_, target.address, way);
    latest_ = onCard ? &lasting_ : &pinned_;
    target_ = target.address;
  }

  /// What was last pointed at. The job may have freed it since.
  [[nodiscard]] CUdeviceptr target() const { return target_; }
  void follow(Buffer& target) { model_.launchThrough(*latest_, slotOf(*latest_), target); }

  /// As a library does, which builds a new table for each launch. Most launches of one job do so in the same way.
  void useOnce(Buffer& target, Dice& dice) {
    Buffer table{.bytes = 64, .streamOrdered = true};
    const std::size_t way = dice.below(4) > 0 ? dice.below(2) : dice.below(kWays);
    if (!model_.allocate(table)) return model_.launch({&target});
    write(table, target.address, way);
    model_.launchThrough(table, slotOf(table), target);
    model_.release(table);
  }

 private:
  static constexpr std::size_t kWays = 7;

  /// It lies deep in a large table.
  static CUdeviceptr slotOf(const Buffer& table) { return table.address + table.bytes / 4 * 3; }

  void write(Buffer& table, CUdeviceptr address, std::size_t way) {
    const CUdeviceptr slot = slotOf(table);
    const CUstream stream = model_.stream;
    const bool isPinned = &table == &pinned_;
    ++counts.tablesWritten;
    model_.use({&table}, [&] {
      if (way == 0) {
        Arguments arguments;
        arguments.add({slot, 0, 0, 0});
        arguments.add({address, 0, 0, 0});
        CALL(launchKernel(arguments, stream, publisher));
      } else if (way == 2) {
        CALL(cuStreamWriteValue64_v2(stream, slot, address, 0));
      } else if (way == 3) {
        CALL(cuStreamWriteValue32_v2(stream, slot, address, 0));
        CALL(cuStreamWriteValue32_v2(stream, slot + 4, address >> 32, 0));
      } else if (way == 4) {
        copyFromCard(slot, address);
      } else if (isPinned) {
        CALL(cuStreamSynchronize(stream));
        *reinterpret_cast<CUdeviceptr*>(slot) = address;
      } else if (way == 1) {
        CALL(cuMemcpyHtoDAsync_v2(slot, &address, sizeof address, stream));
      } else if (way == 5) {
        CUDA_MEMCPY2D row{.srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = &address, .srcPitch = 8};
        row.dstMemoryType = CU_MEMORYTYPE_DEVICE, row.dstDevice = slot, row.dstPitch = row.WidthInBytes = 8,
        row.Height = 1;
        CALL(cuMemcpy2DAsync_v2(&row, stream));
      } else {
        std::vector<CUdeviceptr> whole(table.bytes / 8);
        whole[(slot - table.address) / 8] = address;
        CALL(cuMemcpyHtoDAsync_v2(table.address, whole.data(), table.bytes, stream));
      }
    });
  }

  void copyFromCard(CUdeviceptr slot, CUdeviceptr address) {
    Buffer source{.bytes = 8, .streamOrdered = true};
    if (!model_.allocate(source)) return CALL(cuStreamWriteValue64_v2(model_.stream, slot, address, 0));
    CALL(cuMemcpyHtoDAsync_v2(source.address, &address, sizeof address, model_.stream));
    CALL(cuMemcpyAsync(slot, source.address, sizeof address, model_.stream));
    model_.release(source);
  }

  Model& model_;
  Buffer lasting_{.bytes = 128 << 10};
  Buffer pinned_{.address = reinterpret_cast<CUdeviceptr>(pinnedWords(8)), .bytes = 64};
  Buffer* latest_ = nullptr;
  CUdeviceptr target_ = 0;
};
