// Preloaded into a rank, this lists the memory that NCCL allocates, so that a recording has that
// and nothing else. It also clears that memory, which could hold what others left there.
#include <errno.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* old, size_t size);
void* __libc_memalign(size_t alignment, size_t size);
void __libc_free(void* block);

struct Entry {
  uint64_t address;
  uint64_t size;  // 0 when it is freed
};

static struct Entry* _Atomic entries;
static atomic_size_t used;
static size_t capacity;
static uintptr_t code_start, code_end;

void list_allocations(struct Entry* into, size_t bytes, uintptr_t start, uintptr_t end) {
  capacity = bytes / sizeof *into;
  code_start = start;
  code_end = end;
  entries = into;
}

static void* note(void* block, size_t size) {
  if (entries == NULL || block == NULL) return block;
  const size_t index = used++;
  if (index < capacity) entries[index] = (struct Entry){(uintptr_t)block, size};
  return block;
}

#define CALLER ((uintptr_t)__builtin_return_address(0))
#define FROM_NCCL (CALLER >= code_start && CALLER < code_end)

void* malloc(size_t size) {
  return FROM_NCCL ? note(__libc_calloc(1, size), size) : __libc_malloc(size);
}

// operator new and operator new[]
void* _Znwm(size_t size) __attribute__((alias("malloc"), copy(malloc)));
void* _Znam(size_t size) __attribute__((alias("malloc"), copy(malloc)));

void* _ZnwmRKSt9nothrow_t(size_t size) __attribute__((alias("malloc"), copy(malloc)));
void* _ZnamRKSt9nothrow_t(size_t size) __attribute__((alias("malloc"), copy(malloc)));

void* calloc(size_t count, size_t size) {
  void* block = __libc_calloc(count, size);
  return FROM_NCCL ? note(block, count * size) : block;
}

void* realloc(void* old, size_t size) {
  void* block = __libc_realloc(note(old, 0), size);
  return FROM_NCCL ? note(block, size) : block;
}

void* aligned_alloc(size_t alignment, size_t size) {
  void* block = __libc_memalign(alignment, size);
  return block != NULL && FROM_NCCL ? note(memset(block, 0, size), size) : block;
}

int posix_memalign(void** block, size_t alignment, size_t size) {
  *block = __libc_memalign(alignment, size);
  if (*block == NULL) return ENOMEM;
  if (FROM_NCCL) note(memset(*block, 0, size), size);
  return 0;
}

void free(void* block) {
  __libc_free(note(block, 0));
}
