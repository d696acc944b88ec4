// A captured graph. It restamps one buffer, checks another through a copy that it allocates, and fills a third.
// Its versions are fixed at capture, so between two launches a kernel checks what it wrote and turns them back.
#pragma once

#include <array>

#include "dice.h"
#include "model.h"

class Graph {
 public:
  explicit Graph(Model& model) : model_(model) {
    CALL(cuStreamCreate(&capturing_, 1));
    CALL(cuEventCreate(&receipt_.used, CU_EVENT_DISABLE_TIMING));
  }

  [[nodiscard]] bool isReady() const { return instance_ != nullptr; }

  void launch() {
    rewind();
    model_.once("a graph's launch", all(), entryOf(receipt_), [&] { return cuGraphLaunch(instance_, model_.stream); });
    counts.checked += stamped_.versions.size() + copied_.versions.size();
    for (Buffer* buffer : {&receipt_, &stamped_, &filled_}) std::ranges::fill(buffer->versions, after_);
    ++counts.graphLaunches;
  }

  void rewind() {
    if (receipt_.versions[0] == after_) model_.launch(all(), 1000, before_);
  }

  /// Moves it to other buffers: by an update of one node or of all, or with a new instance.
  void change(Dice& dice) {
    const std::size_t way = isReady() ? dice.below(3) : 2;
    if (way == 0) {
      if (replace(stamped_, dice)) updateFirstNode();
      return;
    }
    for (Buffer* buffer : {&stamped_, &copied_, &filled_}) {
      if (!replace(*buffer, dice) && buffer->address == 0) return;
    }
    if (!isReady()) model_.launch({&receipt_}, 1000, before_);
    const CUgraph graph = capture();
    if (way == 1) {
      std::array<void*, 3> details{};
      CALL(cuGraphExecUpdate_v2(instance_, graph, &details));
      CALL(cuGraphDestroy(graph));
      return;
    }
    if (isReady()) CALL(cuGraphExecDestroy(instance_)), CALL(cuGraphDestroy(instantiated_));
    CALL(cuGraphInstantiateWithFlags(&instance_, instantiated_ = graph, 0));
  }

 private:
  static constexpr int kThreadLocalMode = 1;

  Buffers all() { return {&receipt_, &stamped_, &copied_, &filled_}; }
  [[nodiscard]] Entry entryOf(const Buffer& buffer) const { return {buffer.address, buffer.bytes, before_, after_}; }

  /// False if there is no room for another.
  bool replace(Buffer& buffer, Dice& dice) {
    Buffer fresh{.bytes = 2 * kMiB + dice.below(8) * kPage, .streamOrdered = true};
    if (!model_.allocate(fresh)) return false;
    model_.launch({&fresh}, 1000, before_);
    if (buffer.address != 0) model_.launch({&buffer}), model_.release(buffer);
    buffer = fresh;
    return true;
  }

  Arguments firstArguments() const {
    Arguments arguments;
    arguments.add(entryOf(receipt_));
    arguments.add(entryOf(stamped_));
    return arguments;
  }

  CUgraph capture() {
    CALL(cuStreamBeginCapture_v2(capturing_, kThreadLocalMode));
    Arguments first = firstArguments();
    CALL(launchKernel(first, capturing_));
    // With no room for the copy, the same nodes check the buffer itself.
    Buffer copy{.bytes = copied_.bytes, .streamOrdered = true};
    const bool hasCopy = tryToAllocate(copy, capturing_);
    const CUdeviceptr target = hasCopy ? copy.address : copied_.address;
    CALL(cuMemcpyDtoDAsync_v2(target, copied_.address, copy.bytes, capturing_));
    Arguments second;
    second.add({target, copy.bytes, before_, hasCopy ? after_ : before_});
    CALL(launchKernel(second, capturing_));
    if (hasCopy) CALL(cuMemFreeAsync(copy.address, capturing_));
    CALL(cuMemsetD2D32Async(filled_.address + 4, kPage, after_, 1, filled_.versions.size(), capturing_));
    CUgraph graph = nullptr;
    CALL(cuStreamEndCapture(capturing_, &graph));
    return graph;
  }

  void updateFirstNode() {
    CUgraphNode node = nullptr;
    std::size_t count = 1;
    CALL(cuGraphGetNodes(instantiated_, &node, &count));
    Arguments arguments = firstArguments();
    const CUDA_KERNEL_NODE_PARAMS parameters{kernel,  1,       1,      1, 1, 1, 1, 0, arguments.pointers(),
                                             nullptr, nullptr, nullptr};
    CALL(cuGraphExecKernelNodeSetParams_v2(instance_, node, &parameters));
  }

  Model& model_;
  const std::uint32_t before_ = ++lastVersion, after_ = ++lastVersion;
  Buffer receipt_{.address = reinterpret_cast<CUdeviceptr>(pinnedWords(1)), .bytes = 8, .versions = {0}};
  Buffer stamped_, copied_, filled_;
  CUstream capturing_ = nullptr;
  /// Updates name the nodes of this one.
  CUgraph instantiated_ = nullptr;
  CUgraphExec instance_ = nullptr;
};
