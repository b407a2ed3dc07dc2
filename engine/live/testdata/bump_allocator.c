// An allocator that never frees. It also calls glibc's malloc once, as a library
// loaded with RTLD_DEEPBIND would.
#include <stddef.h>
#include <stdint.h>
#include <string.h>

void *__libc_malloc(size_t size);

static char heap[128 << 20];
static size_t used_bytes;

__attribute__((constructor)) static void initialize_glibc_arena(void) { __libc_malloc(1); }

void *memalign(size_t alignment, size_t size) {
    size_t offset = __atomic_fetch_add(&used_bytes, sizeof size + alignment + size, __ATOMIC_RELAXED);
    size_t *block = (size_t *)(((uintptr_t)heap + offset + sizeof size + alignment - 1) & -alignment);
    block[-1] = size;
    return block;
}

size_t malloc_usable_size(void *block) { return block ? ((size_t *)block)[-1] : 0; }
void *malloc(size_t size) { return memalign(16, size); }
void *calloc(size_t count, size_t size) { return memalign(16, count * size); }
void free(void *block) {}

int posix_memalign(void **block, size_t alignment, size_t size) {
    *block = memalign(alignment, size);
    return 0;
}

void *realloc(void *block, size_t size) {
    size_t old_size = malloc_usable_size(block);
    return memcpy(malloc(size), block, old_size < size ? old_size : size);
}
