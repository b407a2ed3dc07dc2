/* Debug counters as Ruby has them from 3.2: private arrays behind two functions. */
#include <stdio.h>

enum { N = 205 };
static size_t values[N];
static const char *const names[N] = { "mc_inline_hit", [1 ... N - 2] = "other", "last" };

void ruby_debug_counter_reset(void) {
  for (int i = 0; i < N; i++)
    if (i != 50) values[i] = 0;
}

size_t ruby_debug_counter_get(const char **names_out, size_t *values_out) {
  for (int i = 0; names_out && i < N; i++) names_out[i] = names[i];
  for (int i = 0; values_out && i < N; i++) values_out[i] = values[i];
  return N;
}

int main(void) {
  for (int i = 0; i < N; i++) values[i] = 1000 + i;
  puts("ready");
  fflush(stdout);
  return getchar();
}
