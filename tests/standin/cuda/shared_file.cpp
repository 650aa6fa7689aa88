#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <string>

#include "cuda/controls.h"

namespace standin {

void* map_shared(std::string_view name, std::size_t bytes) {
  const std::string_view folder = setting("STANDIN_DIR");
  if (folder.empty()) {
    std::fputs("stand-in: set STANDIN_DIR to an empty folder that all ranks share\n", stderr);
    std::abort();
  }
  const std::string path = std::string(folder).append("/").append(name);
  const int fd = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  void* memory = MAP_FAILED;
  if (fd >= 0 && ftruncate(fd, static_cast<off_t>(bytes)) == 0) {
    memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  }
  if (memory == MAP_FAILED) {
    std::perror(path.c_str());
    std::abort();
  }
  close(fd);
  return memory;
}

}  // namespace standin
