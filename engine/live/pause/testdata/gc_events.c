/* A Ruby extension that records each pause between the GC_ENTER and GC_EXIT events. It
   declares the few functions that it calls, so that one build loads into every Ruby. */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

typedef uintptr_t VALUE;
void rb_add_event_hook(void (*)(uint32_t), uint32_t, VALUE);
void rb_define_global_function(const char *, VALUE (*)(VALUE), int);
VALUE rb_eval_string(const char *), rb_gc_latest_gc_info(VALUE), rb_str_new(const char *, long);
size_t rb_gc_count(void), rb_gc_stat(VALUE);

enum { GC_START = 0x400000, GC_END_MARK = 0x800000, GC_ENTER = 0x2000000, GC_EXIT = 0x4000000, CAPACITY = 1 << 20 };

/* The layout of expectedPause. Times are in nanoseconds. */
static struct pause {
    int64_t start, end, cpu_time, tid, gc, starts, finishes, is_major, is_forced;
} pauses[CAPACITY];
static long pause_count, omits_cpu_time;
static size_t major_count, is_major;
static VALUE gc_by_key, method_symbol, major_count_key;

static int64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* This system call makes a loaded scheduler preempt the thread, so it is optional. */
static int64_t read_cpu_time(void) { return omits_cpu_time ? 0 : read_clock(CLOCK_THREAD_CPUTIME_ID); }

static void record_event(uint32_t event) {
    struct pause *p = &pauses[pause_count];
    switch (event) {
    case GC_ENTER:
        *p = (struct pause){.start = read_clock(CLOCK_MONOTONIC)};
        p->cpu_time = -read_cpu_time();
        break;
    case GC_START:
        p->starts = 1;
        major_count = rb_gc_stat(major_count_key);
        break;
    case GC_END_MARK:
        p->finishes = 1;
        break;
    case GC_EXIT:
        if (p->starts) is_major = rb_gc_stat(major_count_key) > major_count;
        p->tid = gettid();
        p->gc = rb_gc_count();
        p->is_major = is_major;
        p->is_forced = rb_gc_latest_gc_info(gc_by_key) == method_symbol;
        p->cpu_time += read_cpu_time();
        p->end = read_clock(CLOCK_MONOTONIC);
        if (pause_count < CAPACITY - 1) pause_count++;
    }
}

static VALUE take_pauses(VALUE self) {
    long size = pause_count * sizeof(struct pause);
    pause_count = 0;
    return rb_str_new((const char *)pauses, size);
}

void Init_gc_events(void) {
    /* The first call of each method interns its keys, which a hook must not do. */
    rb_eval_string("GC.stat; GC.latest_gc_info");
    omits_cpu_time = getenv("GC_EVENTS_OMIT_CPU_TIME") != NULL;
    gc_by_key = rb_eval_string(":gc_by");
    method_symbol = rb_eval_string(":method");
    major_count_key = rb_eval_string(":major_gc_count");
    rb_define_global_function("take_pauses", take_pauses, 0);
    if (getenv("GC_EVENTS_OMIT_HOOK")) return;
    rb_add_event_hook(record_event, GC_START | GC_END_MARK | GC_ENTER | GC_EXIT, 0);
}
