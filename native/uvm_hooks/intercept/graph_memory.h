#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "intercept/process.h"

namespace huvm {

/// Stream-ordered allocations made during a capture. The driver would make nodes of them, whose memory is outside the
/// budget. Here they are ordinary allocations, made at once, that stay for as long as their graph can run.
/// Every call needs the paging mutex.
class GraphMemory {
  struct Capture;

 public:
  /// In the order in which they began.
  using Captures = std::vector<std::weak_ptr<Capture>>;

  static GraphMemory& get();

  CUdeviceptr allocate(const std::shared_ptr<Context>& context, std::size_t bytes, CUstream stream, CUmemoryPool pool,
                       Lock& lock);
  /// Later allocations of the same stream and capture can have the memory, since their nodes come after this.
  CUresult freeInCapture(CUdeviceptr address, CUstream stream);
  /// Notes that a stream has begun a capture, or has joined one.
  void join(CUstream stream) { streams_.insert(keyOf(stream)); }
  /// For a stream that is about to be destroyed.
  void leave(CUstream stream) { forgetOrder(stream), streams_.erase(keyOf(stream)); }
  /// For when no capture is going on.
  void forgetStreams() { streams_.clear(); }
  /// Keeps the stream's later allocations from reusing what it has freed, since their nodes may no longer come after
  /// it. Its capture then has no changes.
  void forgetOrder(CUstream stream);

  /// An allocation or a free during a capture, which begins or ends a life of some memory.
  struct Change {
    CUdeviceptr address;
    bool isFree;
    /// The nodes that were captured before it are these, and those that they depend on.
    std::vector<CUgraphNode> after;
  };
  /// The changes of the graph's capture at which no data need be kept, in their order.
  [[nodiscard]] std::vector<Change> changesIn(CUgraph graph) const;
  /// Tells the arenas that a launch of the graph has got as far as these changes.
  static void replay(const std::vector<Change>& changes);
  /// For a graph whose edges are about to change. Its changes may then be placed by edges that are gone.
  void forgetChanges(CUgraph graph);
  void forgetAllChanges();
  /// For a graph that is about to be destroyed, since its handle may come to mean another.
  void forgetGraph(CUgraph graph);

  /// The captures that allocated or freed memory in any of these graphs.
  [[nodiscard]] Captures capturesOf(const std::set<CUgraph>& graphs) const;
  /// Keeps what other captures allocated and `contents` names, for as long as this graph can run. With PyTorch's own
  /// allocator graphs can share a pool, which lasts until the last of them is gone.
  void shareWith(CUgraph graph, const Launch& contents);

  /// Notes a free outside a capture. True if the memory must stay for now, because a graph may still use it.
  bool deferFree(CUdeviceptr address, Stream* stream);
  /// The allocations that a graph both makes and frees.
  using Temporaries = std::vector<CUdeviceptr>;
  /// Comes before a graph's launch, and discards the temporaries of earlier graphs. Returns this one's. The launch is
  /// under way for as long as the caller keeps them, and until then nothing more is discarded.
  std::shared_ptr<const Temporaries> launching(const Launch& graph);
  /// Notes that a graph has run, and so has made its captures' allocations and frees once more. Its temporaries are
  /// discarded only when the next graph is launched. Until then a job that was written for PyTorch's own allocator may
  /// still read them, as it could in a pool that its graphs share.
  void launched(const Captures& captures, const Temporaries& temporaries, Stream& stream);

  /// Frees what only graphs that are gone had a use for.
  void collect();

 private:
  /// It is tied to its graph.
  struct Capture {
    /// What each stream has freed, by size. The latest of a size comes first, so that short-lived tensors take turns in
    /// a few blocks. That leaves a plan free to give the other blocks' frames away.
    std::map<StreamKey, std::multimap<std::size_t, CUdeviceptr>> spare;
    /// What it has freed since it last allocated. PyTorch's own allocator would leave that data alone, so a job that
    /// was written for it may read its graph's output there.
    std::vector<CUdeviceptr> freedLast;
    /// Null once the job has destroyed it.
    CUgraph graph = nullptr;
    /// Nothing once they cannot be trusted.
    std::optional<std::vector<Change>> changes{std::in_place};
    /// For all that it allocates or frees: whether a launch leaves that live.
    std::map<CUdeviceptr, bool> leavesLive;
    /// Its graph has been launched.
    bool hasRun = false;
  };

  struct Held {
    /// The end of its context frees it.
    std::weak_ptr<Context> context;
    std::size_t bytes;
    /// The capture that allocated it.
    std::weak_ptr<Capture> owner;
    /// Each lasts as long as some other graph that frees or shares it.
    std::vector<std::weak_ptr<void>> users{};
    /// The job may use it even after its graphs are gone. An allocation sets this, and a free clears it.
    bool live = true;
    Fences lastUse{};
    /// The capture that allocated it has freed it too, and the job will not read it.
    bool isTemporary = false;
    /// Its graphs are gone, and `lastUse` has the work that was queued by then.
    bool isOrphan = false;

    void addUser(const std::shared_ptr<void>& user);
  };

  /// Has the driver keep `kept` for as long as the graph or any copy or instance of it exists. If that fails, it is
  /// kept for good.
  static void tie(CUgraph graph, std::shared_ptr<void> kept);
  std::shared_ptr<Capture> captureOf(CUstream stream);
  void noteChange(Capture& capture, CUdeviceptr address, bool isFree);
  void discardSpent();
  /// Null for memory that no capture allocated.
  Held* find(CUdeviceptr address);
  /// Where the allocations that these pointers lie in begin, for those that a capture made.
  [[nodiscard]] std::set<CUdeviceptr> namedBy(const std::vector<Pointer>& pointers) const;

  /// By the driver's id.
  std::map<std::uint64_t, std::weak_ptr<Capture>> captures_;
  /// The streams that may be under capture.
  std::set<StreamKey> streams_;
  std::map<CUdeviceptr, Held> held_;
  /// The temporaries of the graph that ran last.
  std::set<CUdeviceptr> spent_;
  /// See `launching`.
  std::vector<std::weak_ptr<const Temporaries>> underway_;
  /// Set by the driver's own thread, which takes no lock of the hook's.
  std::atomic<bool> hasGarbage_ = false;
};

}  // namespace huvm
