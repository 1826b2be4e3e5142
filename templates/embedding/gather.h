/* The plan of a lookup that copies rows, for any back end. */
#ifndef MG_GATHER_H
#define MG_GATHER_H

#include "ids.h"

enum { MG_GATHER_AXES = 64 };

/* Its strides are in bytes. */
typedef struct {
  ptrdiff_t extent, table, out;
} mg_gather_axis;

typedef struct {
  mg_copy_kernel copy;
  const mg_ids *ids;
  const char *table;
  char *out;
  ptrdiff_t rows, table_stride, out_stride;
  size_t run; /* the bytes that are contiguous on both sides, or 0 if there is nothing to copy */
  float runs; /* how many of those the call copies */
  int inner;  /* the axes of a row outside that run, innermost first */
  mg_gather_axis axes[MG_GATHER_AXES];
} mg_gather;

/* Checks the arguments of mg_embedding_gather, and fills in all but the kernel. */
mg_status mg_plan_gather(const mg_gather_layout *layout, const void *table, const mg_ids *ids, void *out, mg_gather *g);

#endif
