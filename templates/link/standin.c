/* Stands in for bionic's libc.so under qemu. It starts the program, and leaves the rest to glibc. */
void exit(int status);

__attribute__((visibility("default"))) void __libc_init(long *stack, void *on_exit, int (*main)(int, char **),
                                                        void *structors) {
  (void)on_exit, (void)structors;
  exit(main((int)stack[0], (char **)(stack + 1)));
}
