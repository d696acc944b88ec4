#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "paging/block.h"
#include "transfer/meter.h"

namespace huvm {

/// Identifies a kernel and an offset in its arguments. See `siteOf`.
using Site = std::uint64_t;
/// The site of a pointer that is given to a copy, to most of PyTorch's kernels, or to anything else that takes no
/// table.
constexpr Site kNoSite = 0;

/// A position is an address's offset in a `Command`'s arguments. An address that was found in memory has none.
constexpr std::uint32_t kNoPosition = UINT32_MAX;
using Positions = ShortList<std::uint32_t, 2>;

/// The positions that hold no pointer, whatever they seem to (intercept/litter.h). They are the ends of some rows.
struct Litter {
  std::size_t begin = 0;
  std::size_t rows = 0;
  std::size_t rowBytes = 0;
  /// What comes before the litter in each row.
  std::size_t usedBytes = 0;

  [[nodiscard]] bool has(std::size_t position) const {
    return position - begin < rows * rowBytes && (position - begin) % rowBytes >= usedBytes;
  }
};

/// An address that a launch is given.
struct Pointer {
  CUdeviceptr address;
  Site site = kNoSite;
  bool mayWrite = true;
  std::uint32_t position = kNoPosition;
};

/// A copy of a launch's call, which can be made again with other addresses in it.
struct Command {
  /// Each parameter starts at a multiple of 8 bytes.
  std::vector<char> arguments;
  std::function<CUresult(char* arguments, CUstream stream)> enqueue;
  Litter litter{};
};

/// How much is known of what a launch does. Each form allows what those before it do.
enum class Form : std::uint8_t {
  /// A graph, a collective or the like. It is taken to write all that it may.
  opaque,
  /// What it writes can be learnt.
  kernel,
  /// It keeps nothing from one launch to the next, so it can be run again.
  statelessKernel,
  /// A matrix product or a convolution, which may be given a workspace.
  product,
  /// A normalization, which fills all of its outputs. This form and the later ones write the same operands whatever the
  /// data.
  normKernel,
  /// Each element of its output comes from the same element of its inputs, so it can be run again even in place.
  elementwiseKernel,
  /// A memset, or a copy within the card. The call itself says what it writes.
  copyOrMemset,
};

/// A launch on its way to the driver.
struct Launch {
  Stream* stream = nullptr;
  /// Kernels of the same name and parameters are one kind, which is how plans and traces know them.
  std::uint32_t kind = 0;
  const std::string* name = nullptr;
  /// For a graph: the names of its kernels.
  const std::string* contents = nullptr;
  /// A number for the loaded kernel, which tells apart even kernels of one kind. What is learnt of a kernel is kept by
  /// this.
  std::uint32_t code = 0;
  /// Launches with the same family code share one trial (intercept/names.h). It is 0 for a kernel of no family.
  std::uint32_t familyCode = 0;
  Form form = Form::opaque;
  /// For an elementwise kernel, how many elements it writes. For a copy or a memset, how many bytes.
  std::size_t elements = 0;
  /// Copies the job's call, for a rerun. It may be unset if the form is opaque, and works only until that call returns.
  std::function<Command()> copyCommand;
  /// The addresses that it is given, or can reach through tables, in the hook's address space.
  std::vector<Pointer> pointers;
  /// The addresses in its arguments that may point into pinned host memory.
  std::vector<Pointer> hostPointers;
  /// The hook cannot tell what it uses, so it names every allocation.
  bool namesAll = false;
  /// It is a kernel or a graph. A copy or the like reaches only what it is given.
  bool followsPointers = false;
  bool isCollective = false;
  /// It is no kernel, but may write any value, such as half of an address.
  bool writesValues = false;
  /// It may not finish until the job has made some later launch.
  bool mayWait = false;
  /// It may follow pointers that nobody has looked for, since the job has not been short of memory. See
  /// `Pager::bookAll`.
  bool isBlind = false;
  /// Its code has not run since the job was first short of memory. `Sight::look` sets this and `isBlind`.
  bool isFirst = false;
  /// It is a scan of the hook's own, so plans and traces know nothing of it.
  bool isOwn = false;
};

struct Vessel;
struct Instruction;
struct Sample;

/// An allocation or a lodger that a launch names. Only `id` and `tensors` are filled in unless `Remaker::isWatching`.
struct Operand {
  std::uint64_t id;
  std::shared_ptr<Vessel> vessel{};
  /// As `Segment::tensors`.
  std::uint32_t tensors = 0;
  Positions positions{};
  /// Some pointer to it is not among the arguments.
  bool isIndirect = false;
  /// Each pointer to it is an aligned word of the arguments that lies inside it, so other memory can take its place.
  bool isMovable = true;
  /// Whether the call itself allows a write, as a kernel's launch always does.
  bool mayWrite = false;
  /// What samples say. `isWritten` counts a doubt as a write, as recipes must. `isLikelyWritten` does not, since a
  /// wrong guess about a former backing costs only time.
  bool isWritten = true;
  bool isLikelyWritten = true;
  /// It is fresh, but the launch is not known to write it. So the launch may read whatever the memory held.
  bool mayBeReadFresh = false;
  /// See `findWorkspaces` and `fillOf`.
  bool isWorkspace = false;
  std::uint8_t fill = 0;

  void add(const Pointer& pointer, Extent extent) {
    const bool isArgument = pointer.position != kNoPosition;
    if (isArgument) positions.push_back(pointer.position);
    isIndirect = isIndirect || !isArgument;
    isMovable =
        isMovable && pointer.position % sizeof(CUdeviceptr) == 0 && pointer.address - extent.address < extent.bytes;
    mayWrite = mayWrite || pointer.mayWrite;
  }
};

/// What one arena keeps for a launch, from before the driver gets it until after.
struct Ticket {
  /// Their blocks are booked.
  std::vector<Access> accesses;
  /// By ascending id.
  std::vector<Operand> operands;
  std::size_t bytes = 0;
  /// The lowest id of the allocations that it names, or 0.
  std::uint64_t oldest = 0;
  /// Its number in the journal, and the stopwatch's event before it, if it is timed.
  std::uint64_t serial = 0;
  CUevent start = nullptr;
  /// For a launch that uses memory in place: its timing, and the share of its time that is put down to that.
  Meter::Start inPlaceStart;
  double lostShare = 0;
  /// It takes over frames that the launch before it used, so the two must not overlap.
  bool followsOccupant = false;
  // The folder remake/ keeps these.
  bool isRepeatable = false;
  /// A rerun of it needs no pass over memory to zero its outputs, nor to check its inputs.
  bool isLean = false;
  bool isWatched = false;
  std::shared_ptr<Instruction> instruction;
  std::shared_ptr<Sample> sample;
  /// Blocks that it does not name are concealed, and its thread must wait to see whether the kernel fails.
  bool onTrial = false;
  /// Set if all such blocks could be concealed: `Ranges::mappings` at that time. A later mapping spoils the trial.
  std::optional<std::uint64_t> mappingsAtTrial;
};

}  // namespace huvm
