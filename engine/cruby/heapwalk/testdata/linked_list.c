/* An extension whose references are reachable only through its own linked list. */
#include <ruby.h>

struct node { VALUE value; struct node *next; };
struct list { struct node *head; size_t length; };

static void mark_list(void *data) {
  for (struct node *node = ((struct list *)data)->head; node; node = node->next) rb_gc_mark(node->value);
}

static size_t measure_list(const void *data) { return ((const struct list *)data)->length * sizeof(struct node); }

static const rb_data_type_t list_type = {"linked_list", {mark_list, NULL, measure_list}};

static VALUE allocate_list(VALUE class) {
  struct list *list;
  return TypedData_Make_Struct(class, struct list, &list_type, list);
}

static VALUE push_value(VALUE self, VALUE value) {
  struct list *list = rb_check_typeddata(self, &list_type);
  struct node *node = ALLOC(struct node);
  *node = (struct node){value, list->head};
  list->head = node;
  list->length++;
  return self;
}

void Init_linked_list(void) {
  VALUE class = rb_define_class("LinkedList", rb_cObject);
  rb_define_alloc_func(class, allocate_list);
  rb_define_method(class, "<<", push_value, 1);
}
