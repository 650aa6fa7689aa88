#pragma once

#include "nccl/kernel.h"

namespace standin {

void start_group();
ncclResult_t end_group();

// Each joins the thread's open group, or makes one of its own.
ncclResult_t enqueue(const Operation& operation);
ncclResult_t enqueue_init(ncclComm_t comm);

}  // namespace standin
