#include "emulator/driver/copy.h"

#include <bit>

#include "emulator/driver/access.h"

namespace huvm::emulator {
namespace {

/// A side that has been checked against the address space as it is at the call.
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

Operand check(const Side& side, const Box& box, const Context& context, int needs) {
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
      driver().addresses.walk(side.address, operand.extent, [&](const Region& region, std::size_t, std::size_t) {
        require(!region.freed, "the memory was freed");
        require(operand.use.allowed(region), "the stream's device has no such access to the mapping");
        operand.place = region.memory->place;
        operand.direct &= operand.place == context.gpu || Driver::accessOf(region, context) != 0;
      });
  require(mapped == operand.extent, "part of the range is not mapped");
  require(side.type != CU_MEMORYTYPE_HOST || isHost(operand.place), "not a host address");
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
  Flow& first = work.flows.front();
  first.amount += state.machine.costs.copyLatency * state.links.rateAlone(first.route);
}

void damage(Storage& storage, std::size_t offset) {
  unsigned char byte = 0;
  storage.read(offset, &byte, 1);
  byte ^= 1;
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

}  // namespace

void copy(Side toSide, Side fromSide, Box box, Form form, CUstream handle) {
  Driver& state = driver();
  state.current();
  const auto stream = state.stream(handle);
  const Context& context = stream->context;
  if (isEmpty(box)) return;
  const Operand to = check(toSide, box, context, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  Operand from = check(fromSide, box, context, CU_MEM_ACCESS_FLAGS_PROT_READ);

  // The rules of "API synchronization behavior" in the driver's manual, each at its least helpful.
  const bool staged = from.pageable && !isHost(to.place);
  const bool waits = to.pageable || (isHost(from.place) && isHost(to.place) && from.pageable) ||
                     (form == Form::kSync && !staged && (isHost(from.place) || isHost(to.place)));
  Work work;
  work.engine = copyEngine(context.gpu, from.place, to.place);
  addFlows(work, to, from, box, context.gpu);
  if (staged) {
    if (form == Form::kSync) state.waitFor(Driver::ahead(*stream));
    from.pageable = std::make_shared<Storage>(from.extent);
    from.pageable->write(0, pointerTo(fromSide.address), from.extent);
  }
  work.effect = [to, from, box] { copyRows(to, from, box); };
  const WorkPtr submitted = state.submit(*stream, std::move(work), state.machine.costs.copy);
  // Staging takes the host as long as the copy takes the link, yet the data may not have arrived when it ends.
  if (staged && form == Form::kSync) state.clock.waitFor(*submitted);
  if (waits) state.waitFor({submitted});
  requireHealthy(context);
}

void fill(Side toSide, std::uint32_t value, std::size_t elementBytes, Box box, Form form, CUstream handle) {
  Driver& state = driver();
  state.current();
  const auto stream = state.stream(handle);
  const int gpu = stream->context.gpu;
  if (isEmpty(box)) return;
  require(toSide.address % elementBytes == 0 && (box.height == 1 || toSide.pitch % elementBytes == 0),
          "the address or the pitch is misaligned");
  box.width *= elementBytes;
  toSide.type = CU_MEMORYTYPE_DEVICE;
  const Operand to = check(toSide, box, stream->context, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  require(to.direct, "the stream's device has no access to the memory");
  for (std::size_t filled = elementBytes; filled < sizeof value; filled *= 2) value |= value << 8 * filled;

  Work work;
  work.engine = computeEngine(gpu);
  work.priority = stream->priority;
  work.addFlow(state.links.route(gpu, gpu, to.place), static_cast<double>(box.width * box.height));
  work.effect = [to, value, box] { fillRows(to, value, box); };
  const WorkPtr submitted = state.submit(*stream, std::move(work), state.machine.costs.launch);
  if (form == Form::kSync && isHost(to.place)) state.waitFor({submitted});
  requireHealthy(stream->context);
}

}  // namespace huvm::emulator
