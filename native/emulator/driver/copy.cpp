#include "emulator/driver/copy.h"

#include <bit>

#include "emulator/driver/access.h"
#include "emulator/driver/capture.h"

namespace huvm::emulator {
namespace {

/// A side, and where its memory is at the call.
struct Operand {
  Side side;
  Use use;
  std::size_t extent;
  Place place;
  /// Pageable memory, or the driver's own copy of it. Null for memory that is translated when the work executes.
  std::shared_ptr<Storage> pageable{};
  /// Whether the GPU that does the copy can reach it without going through the host.
  bool direct = true;

  /// Calls visit(storage, place, offset in it, bytes) for each part of a range that starts `offset` into the side.
  template <typename Visit>
  void each(std::size_t offset, std::size_t bytes, Visit visit) const {
    if (pageable) return visit(*pageable, place, offset, bytes);
    touch(use, side.address + offset, bytes, [&](Memory& memory, std::size_t within, std::size_t part) {
      visit(memory.storage, memory.place, within, part);
    });
  }
};

bool isEmpty(const Box& box) { return box.width == 0 || box.height == 0 || box.depth == 0; }

std::size_t rowOffset(const Side& side, const Box& box, std::size_t row) {
  return row / box.height * side.slicePitch + row % box.height * side.pitch;
}

Operand locate(const Side& side, const Box& box, const Context& context, int needs, Check check) {
  const bool later = check == Check::kWhenItRuns;
  require(box.height == 1 || side.pitch >= box.width, "the pitch is less than the width");
  require(box.depth == 1 || side.slicePitch >= side.pitch * box.height, "the slices overlap");
  Operand operand{side,
                  {side.context != nullptr ? *side.context : context, needs, true},
                  rowOffset(side, box, box.height * box.depth - 1) + box.width,
                  driver().machine.hostNear(context.gpu)};
  if (!driver().addresses.isDrivers(side.address)) {
    require(side.address != 0 && side.type != CU_MEMORYTYPE_DEVICE, "not a device address");
    operand.pageable = std::make_shared<Storage>(pointerTo(side.address));
    return operand;
  }
  const std::size_t mapped =
      driver().addresses.walk(side.address, operand.extent, [&](const Region& region, std::size_t, std::size_t part) {
        require(later || region.kind == Region::Kind::kMap || part == operand.extent,
                "the range runs past the end of its allocation");
        require(later || !region.freed, "the memory was freed");
        require(later || operand.use.allowed(region), "the stream's device has no such access to the mapping");
        operand.place = region.memory->place;
        operand.direct &= operand.place == context.gpu || Driver::accessOf(region, context) != 0;
      });
  require(later || mapped == operand.extent, "part of the range is not mapped");
  require(later || side.type != CU_MEMORYTYPE_HOST || isHost(operand.place), "not a host address");
  return operand;
}

/// Calls visit(place, offset, bytes) for each part of the operand, as it is mapped at the call.
template <typename Visit>
void eachPlace(const Operand& operand, std::size_t offset, std::size_t bytes, Visit visit) {
  if (operand.pageable) return visit(operand.place, offset, bytes);
  driver().addresses.walk(operand.side.address + offset, bytes,
                          [&](const Region& region, std::size_t, std::size_t part) {
                            visit(region.memory->place, offset, part);
                            offset += part;
                          });
}

void addFlows(Work& work, const Operand& to, const Operand& from, const Box& box, int gpu) {
  Driver& state = driver();
  const auto add = [&](Place source, Place target, std::size_t bytes) {
    Place via = gpu;
    if (!to.direct || !from.direct)
      via = source == target || isHost(source) || isHost(target) ? source : state.machine.hostNear(gpu);
    work.addFlow(state.links.route(source, via, target), static_cast<double>(bytes));
  };
  if (box.height * box.depth > 1) {
    add(from.place, to.place, box.width * box.height * box.depth);
  } else {
    eachPlace(from, 0, box.width, [&](Place source, std::size_t offset, std::size_t bytes) {
      eachPlace(to, offset, bytes, [&](Place target, std::size_t, std::size_t part) { add(source, target, part); });
    });
  }
  if (work.flows.empty()) return;
  Flow& first = work.flows.front();
  first.amount += state.machine.costs.copyLatency * state.links.rateAlone(first.route);
}

void damage(Storage& storage, std::size_t offset) {
  unsigned char byte = 0;
  storage.read(offset, &byte, 1);
  ++byte;
  storage.write(offset, &byte, 1);
}

void copyRows(const Operand& to, const Operand& from, const Box& box) {
  for (std::size_t row = 0; row < box.height * box.depth; ++row) {
    std::size_t next = rowOffset(to.side, box, row);
    const auto copyPart = [&](const Storage& source, Place, std::size_t offset, std::size_t bytes) {
      to.each(next, bytes, [&](Storage& target, Place place, std::size_t within, std::size_t part) {
        target.copy(within, source, offset, part);
        if (!isHost(place) && driver().machine.gpus[place].corrupt) damage(target, within);
        offset += part;
      });
      next += bytes;
    };
    from.each(rowOffset(from.side, box, row), box.width, copyPart);
  }
}

void fillRows(const Operand& to, std::uint32_t pattern, const Box& box) {
  for (std::size_t row = 0; row < box.height; ++row) {
    std::size_t done = 0;
    to.each(row * to.side.pitch, box.width, [&](Storage& target, Place, std::size_t offset, std::size_t bytes) {
      target.fill(offset, std::rotr(pattern, static_cast<int>(done % 4 * 8)), bytes);
      done += bytes;
    });
  }
}

CUDA_MEMCPY3D describe(const Side& to, const Side& from, const Box& box) {
  CUDA_MEMCPY3D copy{};
  const auto put = [](const Side& side, int& type, auto& host, CUdeviceptr& device, std::size_t& pitch,
                      std::size_t& height) {
    type = side.type;
    if (type == CU_MEMORYTYPE_HOST) host = pointerTo(side.address);
    if (type != CU_MEMORYTYPE_HOST) device = side.address;
    pitch = side.pitch;
    height = pitch != 0 ? side.slicePitch / pitch : 0;
  };
  put(to, copy.dstMemoryType, copy.dstHost, copy.dstDevice, copy.dstPitch, copy.dstHeight);
  put(from, copy.srcMemoryType, copy.srcHost, copy.srcDevice, copy.srcPitch, copy.srcHeight);
  copy.WidthInBytes = box.width;
  copy.Height = box.height;
  copy.Depth = box.depth;
  return copy;
}

Work copyWork(const Operand& to, const Operand& from, const Box& box, int gpu) {
  Work work;
  work.engine = copyEngine(gpu, from.place, to.place);
  addFlows(work, to, from, box, gpu);
  work.effect = [to, from, box] { copyRows(to, from, box); };
  return work;
}

}  // namespace

Side pitched(int type, const void* host, CUdeviceptr device, std::size_t offset, std::size_t pitch,
             std::size_t height) {
  require(type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED,
          "the emulator has no arrays");
  return {(type == CU_MEMORYTYPE_HOST ? addressOf(host) : device) + offset, type, pitch, pitch * height};
}

Side targetOf(const CUDA_MEMCPY3D& c) {
  return pitched(c.dstMemoryType, c.dstHost, c.dstDevice, (c.dstZ * c.dstHeight + c.dstY) * c.dstPitch + c.dstXInBytes,
                 c.dstPitch, c.dstHeight);
}

Side sourceOf(const CUDA_MEMCPY3D& c) {
  return pitched(c.srcMemoryType, c.srcHost, c.srcDevice, (c.srcZ * c.srcHeight + c.srcY) * c.srcPitch + c.srcXInBytes,
                 c.srcPitch, c.srcHeight);
}

Work nodeWork(const CUDA_MEMCPY3D& copy, const Context& context, Check check) {
  const Box box{copy.WidthInBytes, copy.Height, copy.Depth};
  require(!isEmpty(box), "the copy is empty");
  return copyWork(locate(targetOf(copy), box, context, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, check),
                  locate(sourceOf(copy), box, context, CU_MEM_ACCESS_FLAGS_PROT_READ, check), box, context.gpu);
}

Work nodeWork(const CUDA_MEMSET_NODE_PARAMS& fill, const Context& context, Check check) {
  const std::size_t elementBytes = fill.elementSize;
  const Box box{fill.width * elementBytes, fill.height};
  require(!isEmpty(box) && (elementBytes == 1 || elementBytes == 2 || elementBytes == 4),
          "the memset is empty, or its elements are not of 1, 2 or 4 bytes");
  require(fill.dst % elementBytes == 0 && (box.height == 1 || fill.pitch % elementBytes == 0),
          "the address or the pitch is misaligned");
  const Operand to =
      locate({fill.dst, CU_MEMORYTYPE_DEVICE, fill.pitch}, box, context, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, check);
  require(check == Check::kWhenItRuns || to.direct, "the stream's device has no access to the memory");
  std::uint32_t pattern = fill.value & UINT32_MAX >> (32 - 8 * elementBytes);
  for (std::size_t filled = elementBytes; filled < sizeof pattern; filled *= 2) pattern |= pattern << 8 * filled;

  Work work;
  work.engine = computeEngine(context.gpu);
  work.addFlow(driver().links.route(context.gpu, context.gpu, to.place), static_cast<double>(box.width * box.height));
  work.effect = [to, pattern, box] { fillRows(to, pattern, box); };
  return work;
}

void copy(Side toSide, Side fromSide, Box box, Form form, CUstream handle) {
  Driver& state = driver();
  state.current();
  const auto stream = state.stream(handle);
  const Context& context = stream->context;
  if (isEmpty(box)) return;
  if (form == Form::kAsync && stream->capture != nullptr) return captureNode(*stream, describe(toSide, fromSide, box));
  const Operand to = locate(toSide, box, context, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, Check::kNow);
  Operand from = locate(fromSide, box, context, CU_MEM_ACCESS_FLAGS_PROT_READ, Check::kNow);

  // The rules of "API synchronization behavior" in the driver's manual, each at its least helpful.
  const bool staged = from.pageable && !isHost(to.place);
  const bool waits = to.pageable || (isHost(from.place) && isHost(to.place) && from.pageable) ||
                     (form == Form::kSync && !staged && (isHost(from.place) || isHost(to.place)));
  if (staged) {
    if (form == Form::kSync) state.waitFor(Driver::ahead(*stream));
    from.pageable = std::make_shared<Storage>(from.extent);
    from.pageable->write(0, pointerTo(fromSide.address), from.extent);
  }
  const WorkPtr submitted = state.submit(*stream, copyWork(to, from, box, context.gpu), state.machine.costs.copy);
  // Staging takes the host as long as the copy takes the link, yet the data may not have arrived when it ends.
  if (staged && form == Form::kSync) state.waitOnClock(submitted);
  if (waits) state.waitFor({submitted});
  requireHealthy(context);
}

void fill(Side to, std::uint32_t value, std::size_t elementBytes, Box box, Form form, CUstream handle) {
  Driver& state = driver();
  state.current();
  const auto stream = state.stream(handle);
  if (isEmpty(box)) return;
  const CUDA_MEMSET_NODE_PARAMS node{to.address, to.pitch,  value, static_cast<unsigned>(elementBytes),
                                     box.width,  box.height};
  if (form == Form::kAsync && stream->capture != nullptr) return captureNode(*stream, node);
  Work work = nodeWork(node, stream->context, Check::kNow);
  work.priority = stream->priority;
  const bool waits = form == Form::kSync && isHost(state.addresses.find(to.address)->memory->place);
  const WorkPtr submitted = state.submit(*stream, std::move(work), state.machine.costs.launch);
  if (waits) state.waitFor({submitted});
  requireHealthy(stream->context);
}

}  // namespace huvm::emulator
