#pragma once

#include <memory>

namespace gputrace {

template <auto Release>
struct Releaser {
  template <typename T>
  void operator()(T* object) const {
    Release(object);
  }
};

// Owns an object of a C library: `Handle<Elf, elf_end>`.
template <typename T, auto Release>
using Handle = std::unique_ptr<T, Releaser<Release>>;

}  // namespace gputrace
