/* A C extension that leaks. It declares Ruby's API itself, so that one build loads in
 * every Ruby and needs no headers. */
#include <stdlib.h>
#include <string.h>

typedef unsigned long VALUE;
extern VALUE rb_cObject;
VALUE rb_define_module(const char *name);
void rb_define_singleton_method(VALUE object, const char *name, void *function, int argc);
VALUE rb_data_object_wrap(VALUE klass, void *data, void (*mark)(void *), void (*release)(void *));
void *ruby_xmalloc(size_t size);

#define FIX2LONG(value) ((long)(value) >> 1)

/* Stores prevent the compiler from removing allocations. */
static void *volatile last_block;

static VALUE leak_block(VALUE self, VALUE size) {
  last_block = memset(malloc(FIX2LONG(size)), 1, FIX2LONG(size));
  return self;
}

/* Allocates six blocks of size bytes, each through another function. */
static void allocate_each_way(void *blocks[6], size_t size) {
  void *volatile null = NULL;
  blocks[0] = calloc(size / 8, 8);
  blocks[1] = realloc(null, size);
  blocks[2] = realloc(malloc(size / 2), size);
  blocks[3] = aligned_alloc(8, size);
  blocks[4] = ruby_xmalloc(size);
  if (posix_memalign(&blocks[5], 64, size) != 0) abort();
}

static VALUE leak_each_way(VALUE self, VALUE size) {
  void *blocks[6];
  allocate_each_way(blocks, FIX2LONG(size));
  return self;
}

static VALUE free_each_way(VALUE self, VALUE size) {
  void *blocks[6];
  allocate_each_way(blocks, FIX2LONG(size));
  for (int i = 0; i < 6; i++) free(blocks[i]);
  return self;
}

/* A linked list whose nodes but the first two are not found by a scan of the heap. */
struct node { struct node *next; };

static void free_list(void *head) {
  for (struct node *node = head, *next; node; node = next) {
    next = node->next;
    free(node);
  }
}

static VALUE wrap_list(VALUE self, VALUE size) {
  struct node *head = NULL;
  for (int i = 0; i < 8; i++) {
    struct node *node = malloc(FIX2LONG(size));
    node->next = head;
    head = node;
  }
  return rb_data_object_wrap(rb_cObject, head, NULL, free_list);
}

void Init_leaky(void) {
  VALUE module = rb_define_module("Leaky");
  rb_define_singleton_method(module, "leak", leak_block, 1);
  rb_define_singleton_method(module, "leak_each_way", leak_each_way, 1);
  rb_define_singleton_method(module, "free_each_way", free_each_way, 1);
  rb_define_singleton_method(module, "wrap_list", wrap_list, 1);
}
