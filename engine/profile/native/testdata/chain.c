// Prints its registers and the end of its stack from the bottom of a chain of
// calls, and then blocks.
#include <alloca.h>
#include <stdio.h>
#include <unistd.h>

static void *end;

static void __attribute__((noinline, noclone)) inner(volatile char *unused) {
    static volatile long rounds;
    static void *pc, *sp, *bp;
#ifdef __aarch64__
    __asm__ volatile("adr %0, .; mov %1, sp; mov %2, x29" : "=r"(pc), "=r"(sp), "=r"(bp));
#else
    __asm__ volatile("lea 0(%%rip), %0; mov %%rsp, %1; mov %%rbp, %2" : "=a"(pc), "=c"(sp), "=d"(bp));
#endif
    dprintf(1, "%p %p %lu %p\n", pc, sp, (unsigned long)bp, end);
    for (; rounds >= 0; rounds++) pause();
    *unused = 0;
}

// alloca makes its frame rbp-based; the other functions preserve or save rbp.
static void __attribute__((noinline, noclone)) middle(int size) {
    volatile char *space = alloca(size);
    inner(space);
    space[1] = 0;
}

static int __attribute__((noinline, noclone)) outer(int size) {
    volatile char space[3000];
    space[size] = 0;
    middle(size);
    return space[0];
}

int main(int argc, char **argv) {
    volatile int local = argc * 100;
    // The end is above main's return address on arm64, and below it on x86-64.
    end = (void *)&local;
    return outer(local) + local;
}
