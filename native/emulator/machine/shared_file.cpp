#include "emulator/machine/shared_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace huvm::emulator {

SharedFile::SharedFile(const std::string& path, std::size_t bytes)
    : descriptor(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  const bool sized = descriptor >= 0 && ftruncate(descriptor, static_cast<off_t>(bytes)) == 0;
  memory = sized ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0) : MAP_FAILED;
  if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), path);
}

}  // namespace huvm::emulator
