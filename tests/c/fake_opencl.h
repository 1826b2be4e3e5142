enum {
  FAKE_GROUP = 24,
  FAKE_GROUP_X = 16,
  FAKE_GROUP_Y = 2,
  FAKE_GROUP_Z = 2,
  FAKE_LOCAL = 1024,
  FAKE_IMAGE = 48,
  FAKE_ALLOCATION = 1 << 16
};

typedef struct {
  const char *name, *driver;
  long failing_call;             /* counted from 1 */
  int refuses_binaries, khr_dot; /* the second has Khronos's dot product in place of Arm's */
  long calls, objects, images, compiled, launches, last_group, local_arguments, waits, checksum;
} fake_state;

extern fake_state fake;
