// Writes a line for each GPU kernel of the process that it is injected into, CUDA graphs included:
// start and end in nanoseconds, stream, grid, threads and name. `list_kernels.py` builds and reads it.
#include <cupti.h>
#include <stdio.h>
#include <stdlib.h>

static FILE *file;

static void give_buffer(uint8_t **buffer, size_t *size, size_t *most_records) {
  *size = 8 << 20;
  *buffer = malloc(*size);
  *most_records = 0;
}

static void take_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
                        size_t used) {
  CUpti_Activity *record = NULL;
  while (cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
    // Later versions of the record only add fields.
    const CUpti_ActivityKernel9 *k = (const CUpti_ActivityKernel9 *)record;
    fprintf(file, "%lu %lu %u %dx%dx%d %d %s\n", k->start, k->end, k->streamId, k->gridX, k->gridY,
            k->gridZ, k->blockX, k->name);
  }
  fflush(file);
  free(buffer);
}

static void flush(void) { cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); }

// The driver calls this as it starts, if CUDA_INJECTION64_PATH names the library.
int InitializeInjection(void) {
  file = fopen(getenv("KERNEL_TRACE"), "w");
  cuptiActivityRegisterCallbacks(give_buffer, take_buffer);
  cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  atexit(flush);
  at_quick_exit(flush);
  return 1;
}
