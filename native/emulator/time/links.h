#pragma once

#include <array>
#include <span>

#include "emulator/machine/machine.h"

namespace huvm::emulator {

/// The links that something uses all at once. It is plain data, because other processes read it.
struct Route {
  std::array<std::uint16_t, 15> links{};
  std::uint16_t count = 0;

  [[nodiscard]] std::span<const std::uint16_t> all() const { return {links.data(), count}; }
  bool operator==(const Route&) const = default;
};

/// Everything in the machine that has a rate to share: PCIe, NVLink, host memory, and each GPU's time for kernels.
class Links {
 public:
  explicit Links(const Machine& machine);

  /// Carries one nanosecond of kernel each nanosecond.
  static Route compute(int gpu);
  /// Data goes through the GPU that moves it, so `via` decides whose PCIe link is taken. It may be a host place too.
  [[nodiscard]] Route route(Place from, Place via, Place to) const;
  [[nodiscard]] double rateAlone(const Route& route) const;
  /// Max-min fairness: all rates rise together, and each stops rising when one of its links is full.
  void share(const std::vector<Route>& routes, std::vector<double>& rates);

 private:
  /// Link `kind` of GPU (or NUMA node) `i` has the number `i * kKinds + kind`.
  enum Kind : std::uint8_t {
    kCompute,
    kLocalCopy,
    kPcieIn,
    kPcieOut,
    kPcieBoth,
    kPcieSwitchIn,
    kPcieSwitchOut,
    kPcieSwitchBoth,
    kNvSwitchIn,
    kNvSwitchOut,
    kHostMemory,
    kToPeer,
    kKinds = kToPeer + kMaxGpus
  };
  static constexpr int kLinks = kMaxGpus * kKinds;

  static void add(Route& route, int owner, int kind) { route.links[route.count++] = owner * kKinds + kind; }
  void addHop(Route& route, Place from, Place to) const;

  const Machine& machine_;
  /// The first GPU on each GPU's PCIe switch, which owns the switch's links.
  std::array<int, kMaxGpus> switchOwner_{};
  std::array<double, kLinks> capacity_{}, left_{};
  std::array<int, kLinks> users_{};
};

}  // namespace huvm::emulator
