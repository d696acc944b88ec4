#include "emulator/time/turns.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <fstream>
#include <utility>

#include "emulator/refusal.h"

namespace huvm::emulator {
namespace {

constexpr int kCheckEveryMs = 20;

/// False if the process has exited, was killed or is stopped.
bool canRun(int pid) {
  std::string stat;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), stat);
  const std::size_t nameEnd = stat.rfind(") ");
  return nameEnd != std::string::npos && std::string_view("TXZ").find(stat[nameEnd + 2]) == std::string_view::npos;
}

/// Sleeps while `word` is `value`, until participant `index` is woken. False if it is time to check on the others.
bool sleepOn(std::atomic<unsigned>& word, unsigned value, int index) {
  timespec deadline{};
  clock_gettime(CLOCK_MONOTONIC, &deadline);
  deadline.tv_nsec += kCheckEveryMs * 1'000'000L;
  deadline.tv_sec += deadline.tv_nsec / 1'000'000'000;
  deadline.tv_nsec %= 1'000'000'000;
  return syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, value, &deadline, nullptr, 1U << index) == 0 ||
         errno != ETIMEDOUT;
}

void wake(std::atomic<unsigned>& word, int index) {
  syscall(SYS_futex, &word, FUTEX_WAKE_BITSET, 1, nullptr, nullptr, 1U << index);
}

}  // namespace

Turns::Turns(const Machine& machine)
    : options_(machine.options.sharedClock),
      file_(machine.stateFolder + "/clock", sizeof(Table)),
      table_(*static_cast<Table*>(file_.memory)),
      seat_(table_.seats.at(options_.index)) {
  int vacant = 0;
  if (!seat_.pid.compare_exchange_strong(vacant, getpid())) {
    throw std::runtime_error("another process has had this index on the shared clock (use a fresh state folder)");
  }
}

double Turns::pass(double time, const std::vector<Route>& routes) {
  // A participant that changed its seat outside its turn would make the order depend on who started first.
  if (!std::exchange(arrived_, true)) awaitTurn();
  const int count = std::min(static_cast<int>(routes.size()), kMaxRoutes);
  std::copy_n(routes.begin(), count, seat_.routes.begin());
  seat_.routeCount = count;
  seat_.time = std::max(time, table_.time.load());
  const unsigned turn = table_.turn;
  if (static_cast<int>(turn % kMaxParticipants) == options_.index) handOver(turn);
  awaitTurn();
  table_.time = seat_.time.load();
  return seat_.time;
}

void Turns::handOver(unsigned turn) {
  int next = options_.index;
  for (int i = 0; i < options_.participants; ++i) {
    const Seat& seat = table_.seats[i];
    if (!seat.away && std::pair(seat.time.load(), i) < std::pair(table_.seats[next].time.load(), next)) next = i;
  }
  const unsigned following = (turn / kMaxParticipants + 1) * kMaxParticipants + next;
  if (table_.turn.compare_exchange_strong(turn, following) && next != options_.index) wake(table_.turn, next);
}

void Turns::awaitTurn() {
  for (int waitedMs = 0;;) {
    if (seat_.away) {
      seat_.time = std::max(seat_.time.load(), table_.time.load());
      seat_.away = false;
    }
    const unsigned turn = table_.turn;
    const int index = static_cast<int>(turn % kMaxParticipants);
    if (index == options_.index) return;
    if (sleepOn(table_.turn, turn, options_.index) || table_.turn != turn) {
      waitedMs = 0;
      continue;
    }
    Seat& holder = table_.seats[index];
    waitedMs += kCheckEveryMs;
    if (holder.pid == 0 || canRun(holder.pid)) {
      if (waitedMs < options_.patienceMs) continue;
      say("the shared clock goes on without participant %d, which has held it up for %d ms", index, waitedMs);
    }
    holder.away = true;
    handOver(turn);
    waitedMs = 0;
  }
}

std::vector<Route> Turns::othersRoutes() const {
  std::vector<Route> routes;
  for (int i = 0; i < options_.participants; ++i) {
    const Seat& seat = table_.seats[i];
    if (i == options_.index || seat.away) continue;
    routes.insert(routes.end(), seat.routes.begin(), seat.routes.begin() + seat.routeCount);
  }
  return routes;
}

}  // namespace huvm::emulator
