#include "emulator/time/links.h"

#include <algorithm>
#include <cmath>

namespace huvm::emulator {

Links::Links(const Machine& machine) : machine_(machine) {
  const auto raise = [&](int owner, int kind, double rate) {
    double& capacity = capacity_[owner * kKinds + kind];
    capacity = std::max(capacity, rate);
  };
  for (int node = 0; node < kMaxGpus; ++node) raise(node, kHostMemory, machine.hostMemoryRate);
  for (int i = 0; i < machine.gpuCount(); ++i) {
    const Gpu& gpu = machine.gpus[i];
    while (machine.gpus[switchOwner_[i]].pcieSwitch != gpu.pcieSwitch) ++switchOwner_[i];
    raise(i, kCompute, 1);
    raise(i, kLocalCopy, gpu.copyRate);
    for (const int kind : {kPcieIn, kPcieOut}) raise(i, kind, gpu.hostRate);
    raise(i, kPcieBoth, gpu.duplexRate);
    for (const int kind : {kPcieSwitchIn, kPcieSwitchOut}) raise(switchOwner_[i], kind, gpu.hostRate);
    raise(switchOwner_[i], kPcieSwitchBoth, gpu.duplexRate);
    for (const int kind : {kNvSwitchIn, kNvSwitchOut}) raise(i, kind, machine.switchRate);
    for (int peer = 0; peer < machine.gpuCount(); ++peer) raise(i, kToPeer + peer, gpu.peers[peer].rate);
  }
}

Route Links::compute(int gpu) {
  Route route;
  add(route, gpu, kCompute);
  return route;
}

void Links::addHop(Route& route, Place from, Place to) const {
  if (isHost(from) || isHost(to)) {
    const bool in = isHost(from);
    const int gpu = in ? to : from;
    add(route, (in ? from : to) - hostPlace(0), kHostMemory);
    if (isHost(gpu)) return;
    add(route, gpu, in ? kPcieIn : kPcieOut);
    add(route, gpu, kPcieBoth);
    add(route, switchOwner_[gpu], in ? kPcieSwitchIn : kPcieSwitchOut);
    add(route, switchOwner_[gpu], kPcieSwitchBoth);
  } else if (from == to) {
    add(route, from, kLocalCopy);
  } else if (machine_.switchRate > 0) {
    add(route, from, kNvSwitchOut);
    add(route, to, kNvSwitchIn);
  } else {
    add(route, from, kToPeer + to);
  }
}

Route Links::route(Place from, Place via, Place to) const {
  Route route;
  if (via == from || via == to) {
    addHop(route, from, to);
  } else {
    addHop(route, from, via);
    addHop(route, via, to);
  }
  return route;
}

double Links::rateAlone(const Route& route) const {
  double rate = INFINITY;
  for (const auto link : route.all()) rate = std::min(rate, capacity_[link]);
  return rate;
}

void Links::share(const std::vector<Route>& routes, std::vector<double>& rates) {
  rates.assign(routes.size(), 0);
  for (const Route& route : routes) {
    for (const auto link : route.all()) {
      left_[link] = capacity_[link];
      ++users_[link];
    }
  }
  const auto fairShare = [&](const Route& route) {
    double rate = INFINITY;
    for (const auto link : route.all()) rate = std::min(rate, left_[link] / users_[link]);
    return rate;
  };
  // Each round settles the route with the smallest fair share, which nothing that is settled later can raise.
  for (std::size_t round = 0; round < routes.size(); ++round) {
    std::size_t slowest = 0;
    double least = INFINITY;
    for (std::size_t i = 0; i < routes.size(); ++i) {
      const double rate = rates[i] > 0 ? INFINITY : fairShare(routes[i]);
      if (rate >= least) continue;
      slowest = i;
      least = rate;
    }
    rates[slowest] = least;
    for (const auto link : routes[slowest].all()) {
      left_[link] -= least;
      --users_[link];
    }
  }
}

}  // namespace huvm::emulator
