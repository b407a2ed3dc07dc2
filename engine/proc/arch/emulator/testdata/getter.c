/* A program whose private struct is reachable only through its getter function. */
#include <stdio.h>

static struct inner { long pad[40]; long count; } inner = { .count = 42 };
static struct outer { long pad[7]; struct inner *volatile inner; } outer = { .inner = &inner };
static struct outer *volatile root = &outer;

const char release[] = "1.2.3";

__attribute__((noinline)) struct inner *get_inner(void) { return root ? root->inner : NULL; }

long get_count(void) {
  struct inner *found = get_inner();
  if (!found) return 0;
  return found->count;
}

int main(void) {
  printf("%p %p\n", (void *)&inner, (void *)&outer);
  fflush(stdout);
  return getchar();
}
