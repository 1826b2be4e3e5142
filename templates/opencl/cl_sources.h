/* The programs, each named after its .cl file. */
#ifndef MG_CL_SOURCES_H
#define MG_CL_SOURCES_H

#include "cl_device.h"

extern const mg_cl_source mg_cl_bag_source, mg_cl_copy_source, mg_cl_fused_source, mg_cl_pack_source,
    mg_cl_product_source, mg_cl_recurrent_source;

#endif
