/* Prints the results of each function for seeded arguments, and then blocks. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef uint64_t u64;
typedef int64_t i64;
#define FUNCTION(name) __attribute__((noinline)) u64 name(u64 x, u64 y)

FUNCTION(arithmetic) {
  return x * y + (u64)((i64)x / (i64)(y >> 8 | 1)) + (uint32_t)x % ((uint32_t)y | 1) + x / (y | 1) +
         (u64)((int32_t)x % (int32_t)(y % 1000 + 1)) + x / 40 + (u64)((i64)y / 7) - (u64)(int8_t)x * (u64)(int16_t)y;
}

FUNCTION(wide) {
  unsigned __int128 sum = ((unsigned __int128)x << 64 | y) + ((unsigned __int128)y << 64 | x);
  __int128 difference = ((__int128)(i64)x * (i64)y) - (__int128)sum;
  u64 product;
  int32_t small;
  return (u64)(sum >> 64) ^ (u64)(difference >> 64) ^ (u64)__builtin_mul_overflow(x >> (y & 63), y >> 30, &product) ^
         (u64)__builtin_add_overflow((int32_t)x, (int32_t)y, &small) << 1 ^ (u64)__builtin_mul_overflow((int32_t)x >> 14, (int32_t)y >> 15, &small) << 2;
}

FUNCTION(shifts) {
  return (x << (y & 63)) ^ (x >> (y & 31)) ^ (u64)((i64)x >> (y & 63)) ^ (u64)((int32_t)y >> 3) ^ (x << 7 | x >> 57) ^
         ((uint32_t)y >> 5 | (uint32_t)y << 27) ^ __builtin_bswap64(x) ^ __builtin_bswap32(y) ^ (x >> 8 & 0xff) ^
         (u64)__builtin_ctzll(x | 1ull << 63) ^ (u64)__builtin_clz(y | 1) ^ (x | 1ull << (y & 63)) ^ (y & ~(1ull << (x & 63)));
}

FUNCTION(comparisons) {
  u64 r = (x < y) | ((i64)x < (i64)y) << 1 | ((int32_t)x <= (int32_t)y) << 2 | ((uint8_t)x > (uint8_t)y) << 3 |
          ((int16_t)x >= (int16_t)y) << 4 | (x == y) << 5 | (x >> (y & 63) & 1) << 6 | ((x & 0x2000) != 0) << 7;
  switch (x % 7) {
    case 0: return r + (x > y ? x : y);
    case 1: return r - ((i64)x < 0 ? -x : x);
    case 2: return r * 3;
    case 3: return ~r;
    case 4: return r ^ -(u64)(x < y);
    case 5: return r + (uint16_t)y;
    default: return r;
  }
}

static struct pair { u64 first, second; } pairs[40];
static _Thread_local u64 counter = 5;

FUNCTION(stores) {
  struct { u64 words[40]; } zeros = {0}, copy;
  uint32_t numbers[16];
  u64 sum = 0, expected = x;
  for (int i = 0; i < 40; i++) pairs[i] = (struct pair){x + i, y - i};
  for (int i = 0; i < 16; i++) numbers[i] = (uint32_t)y + i;
  zeros.words[x % 40] = y;
  __asm__("" : : "r"(&zeros), "r"(numbers) : "memory");
  copy = zeros;
  memmove(pairs, pairs + 1, y % 30 * sizeof *pairs);
  __asm__("" : : "r"(&copy) : "memory");
  for (int i = 0; i < 40; i++) sum += pairs[i].first ^ pairs[i].second ^ copy.words[i];
  for (int i = 0; i < 16; i++) sum += numbers[i];
  __atomic_compare_exchange_n(&pairs[0].first, &expected, y, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  return sum + expected + __atomic_fetch_add(&pairs[1].first, y, __ATOMIC_SEQ_CST) + __atomic_exchange_n(&pairs[0].first, x, __ATOMIC_SEQ_CST);
}

static volatile u64 call_count;
u64 count_calls(void) { return ++call_count; }
u64 loop_forever(void) { for (;;) call_count++; }
u64 read_address(u64 *address) { return *address; }
u64 read_thread_local(void) { return counter; }
u64 call_back(u64 (*function)(u64, u64), u64 x) { return function(x, 2) + 1; }

int main(void) {
  static const struct { const char *name; u64 (*function)(u64, u64); } functions[] = {
    {"arithmetic", arithmetic}, {"wide", wide}, {"shifts", shifts}, {"comparisons", comparisons}, {"stores", stores},
  };
  static const u64 edges[] = {0, 1, -1ull, 1ull << 63, 1ull << 31, 0x7fffffff};
  u64 state = 88172645463325252u, arguments[2];
  counter += 2;
  printf("%lu", (u64)__builtin_thread_pointer());
  for (int i = 0; i < 1000; i++) {
    for (int j = 0; j < 2; j++) {
      state ^= state << 13, state ^= state >> 7, state ^= state << 17;
      arguments[j] = state % 4 ? state : edges[state / 4 % 6];
    }
    printf(" %s %lu %lu %lu", functions[i % 5].name, arguments[0], arguments[1], functions[i % 5].function(arguments[0], arguments[1]));
  }
  printf("\n");
  fflush(stdout);
  return getchar();
}
