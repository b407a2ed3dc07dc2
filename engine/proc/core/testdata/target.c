// Prints the addresses of a string on the heap, of a constant and of an extra mapping
// of its own executable, such as a crash handler makes. Aborts at the end of stdin.
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

static const char constant[3 * 4096] = {[5000] = 'c', 'o', 'n', 's', 't'};

static void *wait_forever(void *unused) {
  for (;;) pause();
}

int main(int argc, char **argv) {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  struct rlimit limit;
  getrlimit(RLIMIT_CORE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_CORE, &limit);

  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 64 << 10);
  pthread_create(&thread, &attributes, wait_forever, 0);
  int file = open(argv[0], O_RDONLY);
  void *extra = mmap(0, lseek(file, 0, SEEK_END), PROT_READ, MAP_SHARED, file, 0);
  dprintf(1, "%p %p %p\n", strdup("heap"), constant + 5000, extra);
  getchar();
  abort();
}
