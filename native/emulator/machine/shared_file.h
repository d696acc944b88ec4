#pragma once

#include <cstddef>
#include <string>

namespace huvm::emulator {

/// A file of the state folder, mapped into every process of the machine. It starts as zeros.
/// It is never closed, because closing any descriptor of a file drops all of the process's locks on it.
struct SharedFile {
  SharedFile(const std::string& path, std::size_t bytes);

  int descriptor;
  void* memory = nullptr;
};

}  // namespace huvm::emulator
