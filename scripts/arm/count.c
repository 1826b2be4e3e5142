/* A plugin for qemu 7.2. At each getppid system call of an arm64 program, it prints how many
 * instructions have run since the last. Debian has no header for plugins, so this declares its own. */
#include <stdint.h>
#include <stdio.h>

struct block;
typedef void on_block(uint64_t plugin, struct block *block);
typedef void on_system_call(uint64_t plugin, unsigned cpu, int64_t number, uint64_t, uint64_t, uint64_t, uint64_t,
                            uint64_t, uint64_t, uint64_t, uint64_t);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, on_block *callback);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t plugin, on_system_call *callback);
void qemu_plugin_register_vcpu_tb_exec_inline(struct block *block, int operation, void *sum, uint64_t term);
size_t qemu_plugin_tb_n_insns(const struct block *block);

enum { ADD = 0, GETPPID = 173 };
int qemu_plugin_version = 1;
static uint64_t instructions;

static void translated(uint64_t plugin, struct block *block) {
  qemu_plugin_register_vcpu_tb_exec_inline(block, ADD, &instructions, qemu_plugin_tb_n_insns(block));
}

static void called(uint64_t plugin, unsigned cpu, int64_t number, uint64_t a, uint64_t b, uint64_t c, uint64_t d,
                   uint64_t e, uint64_t f, uint64_t g, uint64_t h) {
  if (number != GETPPID) return;
  dprintf(1, "\ninstructions: %llu\n", (unsigned long long)instructions);
  instructions = 0;
}

int qemu_plugin_install(uint64_t plugin, const void *about, int count, char **arguments) {
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, translated);
  qemu_plugin_register_vcpu_syscall_cb(plugin, called);
  return 0;
}
