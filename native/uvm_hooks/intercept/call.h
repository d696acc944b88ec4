#pragma once

#include "cuda/abi.h"

namespace huvm {

/// The job's own call, with its arguments bound. It does not own the function, and so costs no allocation.
class Call {
 public:
  template <typename Function>
  explicit Call(const Function& function)
      : function_(&function), run_([](const void* erased) { return (*static_cast<const Function*>(erased))(); }) {}
  CUresult operator()() const { return run_(function_); }

 private:
  const void* function_;
  CUresult (*run_)(const void*);
};

}  // namespace huvm
