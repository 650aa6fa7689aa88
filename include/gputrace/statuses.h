#pragma once

// Statuses that mean "not finished yet", not failure.
#define GT_NCCL_IN_PROGRESS 7
#define GT_CUDA_NOT_READY 600

// Larger results come from functions that the user added, and that return no status.
#define GT_LAST_STATUS 999
