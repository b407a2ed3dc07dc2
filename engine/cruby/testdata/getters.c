/* The getters of Ruby 3.4 as GCC compiles them for arm64: rb_during_gc loads the word at
   offset 16, whose upper half is the flags. DURING_GC_BIT is a bit of that word. */
#include <stdio.h>

static unsigned long objspace[270];
static volatile unsigned long *volatile current = objspace;

unsigned long rb_gc_count(void) { return current[1008 / 8]; }
int rb_during_gc(void) { return current[16 / 8] >> DURING_GC_BIT & 1; }

int main(void) {
  puts("ready");
  fflush(stdout);
  return getchar();
}
