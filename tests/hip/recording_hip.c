// Stands in for libamdhip64.so with two GPUs. It runs nothing, and logs every call as a line of JSON.
// The functions that are not here are generated: they log their name and succeed.

#define _GNU_SOURCE
#include <elf.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HANDLE ((void *)0x1000)
#define REFUSING_STREAM ((void *)0xBAD0)

static FILE *calls;

__attribute__((constructor)) static void open_log(void) {
  calls = fopen("calls.jsonl", "w");
  setlinebuf(calls);
}

int record(const char *name) {
  fprintf(calls, "{\"name\": \"%s\", \"main_thread\": %d}\n", name, gettid() == getpid());
  return 0;
}

#define GIVES(name, type, value) \
  int name(type *out) {          \
    if (out) *out = value;       \
    return record(#name);        \
  }

GIVES(hipGetDeviceCount, int, 2)
GIVES(hipDeviceGetAttribute, int, 1 << 20)
GIVES(hipFuncGetAttribute, int, 0)
GIVES(hipDevicePrimaryCtxRetain, void *, HANDLE)
GIVES(hipCtxGetCurrent, void *, HANDLE)
GIVES(hipStreamCreateWithFlags, void *, HANDLE)
GIVES(hipEventCreateWithFlags, void *, HANDLE)
GIVES(hipMemPoolCreate, void *, HANDLE)
GIVES(hipModuleGetFunction, void *, HANDLE)

int hipHostMalloc(void **memory, size_t size) {
  *memory = malloc(size);
  return record(__func__);
}

int hipHostGetDevicePointer(void **on_device, void *memory) {
  *on_device = memory;
  return record(__func__);
}

int hipDeviceGet(int *device, int ordinal) {
  *device = ordinal;
  return record(__func__);
}

int hipDeviceGetName(char *name, int size) {
  snprintf(name, size, "recorder");
  return record(__func__);
}

int hipDeviceGetUuid(char *uuid, int device) {
  memset(uuid, device + 1, 16);
  return record(__func__);
}

const char *hipGetErrorName(void) { return "refusal"; }
const char *hipGetErrorString(void) { return "refused by the recorder"; }

int hipModuleLoadDataEx(void **module, const Elf64_Ehdr *image) {
  const unsigned char *bytes = (const unsigned char *)image;
  flockfile(calls);
  fprintf(calls, "{\"name\": \"%s\", \"image\": \"", __func__);
  for (size_t i = 0; i < image->e_shoff + image->e_shnum * image->e_shentsize; i++) fprintf(calls, "%02x", bytes[i]);
  fprintf(calls, "\"}\n");
  funlockfile(calls);
  *module = HANDLE;
  return 0;
}

int hipModuleLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned threads_x, unsigned threads_y,
                          unsigned threads_z, unsigned lds, void *stream, uint64_t **arguments) {
  flockfile(calls);
  fprintf(calls, "{\"name\": \"%s\", \"grid\": [%u, %u, %u], \"block\": [%u, %u, %u], ", __func__, x, y, z, threads_x,
          threads_y, threads_z);
  fprintf(calls, "\"dynamic_lds\": %u, \"stream\": %" PRIuPTR ", \"slots\": [", lds, (uintptr_t)stream);
  // HIP is not told how many there are. IREE puts their 8-byte slots straight after the pointers to them.
  for (uint64_t **each = arguments; each != (uint64_t **)arguments[0]; each++)
    fprintf(calls, "%s%" PRIu64, each == arguments ? "" : ", ", **each);
  fprintf(calls, "]}\n");
  funlockfile(calls);
  return stream == REFUSING_STREAM;
}
