// Usage: target MEBIBYTES [FEATURE...]
//
// Prints "PID DATA COUNTERS SPARSE CONSTANT", echoes stdin, and after "quit" prints
// "ok" if the data is intact and no system call has failed.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, HUGE_PAGE = 2 << 20, COUNTER_PAGES = 256 };
static const size_t SPARSE_SIZE = 64UL << 30;
static const char constant[3 * PAGE] = {[PAGE + 100] = 'c', 'o', 'n', 's', 't'};
static char *counters;
static char **features;

static void check(int condition, const char *message) {
  if (condition) return;
  perror(message);
  _exit(1);
}

static int has_feature(const char *name) {
  for (char **feature = features; *feature; feature++)
    if (!strcmp(*feature, name)) return 1;
  return 0;
}

static char *allocate(size_t size) {
  char *memory = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  check(memory != MAP_FAILED, "mmap");
  return memory;
}

// At any moment a thread's counters descend with the page index, by at most 1 in all.
static void increment_counters(long thread) {
  for (int page = 0; page < COUNTER_PAGES; page++) ((volatile uint64_t *)(counters + page * PAGE))[thread]++;
}

static void *run_busy(void *thread) {
  for (;;) increment_counters((long)thread);
}

// Keeps a marker in a register and nowhere else.
static void *run_spinning(void *unused) {
  __asm__ volatile("movabs $0x1122334455667700, %%r12; inc %%r12; 1: pause; jmp 1b" ::: "r12");
  return unused;
}

static void wait_on_timer(long thread, long interval_ns) {
  int epoll = epoll_create1(0), timer = timerfd_create(CLOCK_MONOTONIC, 0);
  struct epoll_event event = {.events = EPOLLIN};
  timerfd_settime(timer, 0, &(struct itimerspec){{0, interval_ns}, {0, interval_ns}}, 0);
  epoll_ctl(epoll, EPOLL_CTL_ADD, timer, &event);
  for (uint64_t count;; increment_counters(thread)) {
    check(epoll_pwait(epoll, &event, 1, thread % 2 ? -1 : 60000, NULL) == 1, "epoll_wait");
    check(read(timer, &count, sizeof count) == sizeof count, "read");
  }
}

static void *run_waking(void *thread) {
  wait_on_timer((long)thread, 300000);
  return 0;
}

static void *run_ticking(void *thread) {
  wait_on_timer((long)thread, 50000000);
  return 0;
}

static long read_milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void *run_timeout(void *unused) {
  struct epoll_event event;
  long start = read_milliseconds();
  int result = epoll_pwait(epoll_create1(0), &event, 1, 2000, NULL);
  dprintf(1, "%d %ld\n", result, read_milliseconds() - start);
  return unused;
}

static void *run_socket_timeout(void *unused) {
  int sockets[2];
  socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
  setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){2, 0}, sizeof(struct timeval));
  long start = read_milliseconds();
  int result = readv(sockets[0], &(struct iovec){sockets, 1}, 1) < 0 && errno == EAGAIN ? 0 : -1;
  dprintf(1, "%d %ld\n", result, read_milliseconds() - start);
  return unused;
}

// Blocks in the middle of a write to descriptor 3, which a stop would cut short.
static void *run_writer(void *thread) {
  for (;; increment_counters((long)thread)) check(write(3, counters, 128 << 10) == 128 << 10, "write");
}

static void *run_once(void *thread) {
  increment_counters((long)thread);
  return 0;
}

static void *run_spawning(void *index) {
  for (pthread_t thread;; pthread_join(thread, 0)) check(!pthread_create(&thread, 0, run_once, index), "pthread_create");
}

static void start_threads(const char *feature, void *(*run)(void *), long first, long count) {
  pthread_t thread;
  for (long index = first; has_feature(feature) && index < first + count; index++) pthread_create(&thread, 0, run, (void *)index);
}

static void handle_signal(int number) {}

int main(int argc, char **argv) {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  signal(SIGUSR1, handle_signal);
  features = argv + 2;
  size_t size = (size_t)atoi(argv[1]) << 20;
  uint64_t *data = (uint64_t *)(((uintptr_t)allocate(size + HUGE_PAGE) + HUGE_PAGE - 1) & -HUGE_PAGE);
  madvise(data, size, has_feature("huge") ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  for (size_t i = 0; i < size / 8; i++) data[i] = i;
  counters = memset(allocate(COUNTER_PAGES * PAGE), 0, COUNTER_PAGES * PAGE);
  char *sparse = 0;
  if (has_feature("sparse")) {
    // Where it is permitted, this prevents page reclaim from changing the RSS. It faults in no page.
    mlockall(MCL_CURRENT | MCL_ONFAULT);
    sparse = allocate(SPARSE_SIZE);
    madvise(sparse, SPARSE_SIZE, MADV_NOHUGEPAGE);
    sparse[SPARSE_SIZE / 2] = 1, sparse[SPARSE_SIZE - 1] = 2;
    mprotect(sparse + SPARSE_SIZE / 2, PAGE, PROT_READ | PROT_EXEC);
  }
  if (has_feature("fork")) {
    if (fork()) return wait(0) < 0;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    // This unshares every eighth page, the first of each huge page among them.
    for (size_t i = 0; i < size / 8; i += PAGE) ((volatile uint64_t *)data)[i] = i;
  }
  start_threads("busy", run_busy, 0, 2);
  start_threads("waking", run_waking, 2, 2);
  start_threads("ticking", run_ticking, 0, 2);
  start_threads("spawning", run_spawning, 0, 2);
  start_threads("socket", run_socket_timeout, 0, 1);
  start_threads("writer", run_writer, 0, 1);
  start_threads("timeout", run_timeout, 0, 1);
  start_threads("spinning", run_spinning, 0, 1);
  dprintf(1, "%d %p %p %#lx %p\n", getpid(), data, counters, (unsigned long)sparse, constant + PAGE + 100);

  char line[64];
  for (ssize_t count; (count = read(0, line, sizeof line));) {
    check(count > 0, "read");
    if (line[0] == 'q') break;
    if (line[0] == '+') memset(allocate(96 << 20), 1, 96 << 20);
    check(write(1, line, count) == count, "write");
  }
  for (size_t i = 0; i < size / 8; i++) check(data[i] == i, "data");
  dprintf(1, "ok\n");
  _exit(0);
}
