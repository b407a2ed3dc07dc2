/* A C extension whose objects block the sweep that frees them. It declares Ruby's API
 * itself, so that one build loads in every Ruby and needs no headers. */
#include <unistd.h>

typedef unsigned long VALUE;
typedef struct {
  const char *name;
  void (*mark)(void *), (*release)(void *);
  void *unused[5];
  VALUE flags;
} data_type;
extern VALUE rb_cObject;
void rb_define_global_function(const char *name, void *function, int argc);
VALUE rb_data_typed_object_wrap(VALUE klass, void *data, const data_type *type);

#define FREE_IMMEDIATELY 1

static void block_forever(void *data) {
  write(STDOUT_FILENO, "sweeping\n", 9);
  for (;;) pause();
}

static const data_type blocker_type = {"blocker", 0, block_forever, {0}, FREE_IMMEDIATELY};

static VALUE allocate_blocker(VALUE self) { return rb_data_typed_object_wrap(rb_cObject, (void *)&blocker_type, &blocker_type); }

void Init_blocking_free(void) { rb_define_global_function("allocate_blocker", allocate_blocker, 0); }
