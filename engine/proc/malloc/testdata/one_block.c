// Prints the address of a block from calloc, and waits for input.
#include <stdio.h>
#include <stdlib.h>

int main(void) {
    printf("%p\n", calloc(1, 1000));
    fflush(stdout);
    return getchar();
}
