#include "emulator/machine/ledger.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <stdexcept>

namespace huvm::emulator {
namespace {

int column(Place place) { return std::min(place, kMaxGpus); }

struct flock lockOn(int index) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = index, .l_len = 1, .l_pid = 0};
}

}  // namespace

Ledger::Ledger(const Machine& machine)
    : machine_(machine),
      file_(machine.stateFolder + "/ledger", sizeof(Book)),
      book_(*static_cast<Book*>(file_.memory)) {}

void Ledger::join() {
  for (int index = 0; index < kMaxProcesses; ++index) {
    // One lock claims the account. The other shows it alive, once its former owner's bytes are gone.
    struct flock claim = lockOn(kMaxProcesses + index);
    if (fcntl(file_.descriptor, F_SETLK, &claim) != 0) continue;
    own_ = new (&book_.accounts[index]) Account{};
    own_->pid = getpid();
    struct flock life = lockOn(index);
    fcntl(file_.descriptor, F_SETLK, &life);
    for (int opened = book_.opened; opened <= index;) book_.opened.compare_exchange_weak(opened, index + 1);
    return;
  }
  throw std::runtime_error("a machine has at most " + std::to_string(kMaxProcesses) + " processes at once");
}

bool Ledger::alive(int index) const {
  if (&book_.accounts[index] == own_) return true;
  // This way of asking sees the process's own locks too. Pids would not do: two containers can have the same.
  struct flock lock = lockOn(index);
  return fcntl(file_.descriptor, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool Ledger::take(Place place, std::uint64_t bytes) {
  const std::uint64_t capacity = isHost(place) ? machine_.hostMemory : machine_.gpus[place].memory;
  if (bytes > capacity) return false;
  // Booked before it is checked, so that two processes never both get the last of it.
  own_->bytes[column(place)] += bytes;
  std::uint64_t booked = 0;
  for (int index = 0; index < book_.opened; ++index) booked += book_.accounts[index].bytes[column(place)];
  // Asking who is alive takes system calls, and matters only when the place seems full.
  if (booked <= capacity || used(place) <= capacity) return true;
  give(place, bytes);
  return false;
}

void Ledger::give(Place place, std::uint64_t bytes) { own_->bytes[column(place)] -= bytes; }

std::uint64_t Ledger::used(Place place) const {
  std::uint64_t sum = 0;
  for (int index = 0; index < book_.opened; ++index) {
    // Read again, since the account may have changed hands in between.
    const auto& bytes = book_.accounts[index].bytes[column(place)];
    if (bytes > 0 && alive(index)) sum += bytes;
  }
  return sum;
}

std::vector<const Ledger::Account*> Ledger::users(int gpu) const {
  std::vector<const Account*> users;
  for (int index = 0; index < book_.opened; ++index) {
    if (book_.accounts[index].contexts[gpu] > 0 && alive(index)) users.push_back(&book_.accounts[index]);
  }
  return users;
}

}  // namespace huvm::emulator
