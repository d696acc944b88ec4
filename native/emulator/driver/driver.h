#pragma once

#include <condition_variable>
#include <mutex>

#include "emulator/driver/objects.h"
#include "emulator/time/clock.h"
#include "emulator/time/executor.h"

namespace huvm::emulator {

/// The calling thread's state. It has no destructor, so that calls during exit find it whole.
struct Thread {
  std::array<Context*, 64> contexts;
  std::size_t depth;
  std::uint64_t number;
  int captureMode;
  /// In this call the null stream is the thread's own, not the legacy one.
  bool perThreadStream;
  /// It has queued work. Until then it is taken for a helper that runs beside the program, and its calls cost no time.
  bool onClock;
  int futilePolls;
};
Thread& thisThread();

/// All of the driver's state in this process. `mutex` guards it; a call lets go only to wait for held work.
class Driver {
 public:
  // Devices and contexts: devices.cpp.
  void init();
  [[nodiscard]] int gpuOf(CUdevice device) const;
  [[nodiscard]] CUdevice deviceOf(int gpu) const;
  [[nodiscard]] bool isLost(Place place) const { return !isHost(place) && (lost_ >> place & 1) != 0; }
  void noticeLosses();
  Context& context(CUcontext handle);
  /// The current context, which must be alive and have no sticky error.
  Context& current() const;
  void open(Context& context);
  void close(Context& context);

  // Streams and their work: streams.cpp.
  std::shared_ptr<Stream> stream(CUstream handle);
  static std::shared_ptr<Stream> addStream(Context& context, unsigned flags, int priority);
  /// What the stream's next work would have to wait for.
  static std::vector<WorkPtr> ahead(const Stream& stream);
  WorkPtr submit(Stream& stream, Work work, double hostCost);
  void spend(double nanoseconds);
  /// Lets the clock run to the end of `work`, which need not have been executed by then.
  void waitOnClock(WorkPtr work);
  void waitFor(std::vector<WorkPtr> works);
  void waitFor(const Context& context);
  /// Whether all of it is complete by now.
  bool poll(const std::vector<WorkPtr>& works);

  // Memory: access.cpp.
  /// Device memory at a fresh address.
  Region& allocate(Region::Kind kind, int gpu, std::size_t bytes);
  /// Frees an allocation from cuMemAlloc or from a pool at once, or when `stream` gets there.
  void free(CUdeviceptr address, Stream* stream);
  /// The region at `address` that new calls may use, or null.
  Region* live(CUdeviceptr address);
  [[nodiscard]] static int accessOf(const Region& region, const Context& context);
  /// Checks that `description` can be granted for memory at `place`, and returns its index in an Access.
  [[nodiscard]] int grantee(const CUmemAccessDesc& description, Place place) const;

  std::mutex mutex;
  std::condition_variable_any workReleased;
  Machine machine = Machine::fromEnvironment();
  Ledger ledger{machine};
  Links links{machine};
  Clock clock{machine, links, ledger};
  Executor executor{machine.options.seed};
  AddressSpace addresses;

  /// Set by cuInit, whose first answer stands.
  std::optional<CUresult> initResult;
  /// The GPU of each device ordinal.
  std::vector<int> visible;
  /// The primary context of each GPU comes first. None is ever removed, so a stale handle can be told from a wrong one.
  std::deque<Context> contexts;
  Handles<CUstream, Stream> streams;
  Handles<CUevent, Event> events;
  Handles<void*, Code> code;
  Handles<CUmemoryPool, Pool, CUDA_ERROR_INVALID_VALUE> pools;
  Handles<CUmemGenericAllocationHandle, Allocation, CUDA_ERROR_INVALID_VALUE> allocations;
  Handles<CUgraph, Graph, CUDA_ERROR_INVALID_VALUE> graphs;
  Handles<CUgraphNode, Node, CUDA_ERROR_INVALID_VALUE> nodes;
  Handles<CUgraphExec, Instance, CUDA_ERROR_INVALID_VALUE> instances;
  Handles<CUuserObject, UserObject, CUDA_ERROR_INVALID_VALUE> userObjects;
  std::vector<std::shared_ptr<Capture>> captures;
  std::array<CUmemoryPool, kMaxGpus> defaultPools{}, currentPools{};

 private:
  unsigned lost_ = 0;
  std::uint64_t threads_ = 0;
};

/// Made at the first call and never destroyed, so that calls during exit work.
Driver& driver();

inline void requireHealthy(const Context& context) {
  require(context.error == CUDA_SUCCESS, "earlier work of the context failed", context.error);
}

}  // namespace huvm::emulator
