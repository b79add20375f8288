/* Preloaded, it stands in for a GPU that runs nothing, so that a program can plan and record.
   cuDNN's heuristics and NVRTC are real. IDLE_GPU has the JSON of a device profile.

   A symbol NAME that the program looks up is idle_NAME, if that is defined here. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#define SUCCEEDS(name) int idle_##name(void) { return 0; }
/* The first argument is where a result goes. */
#define GIVES(name, type, value) int idle_##name(type *result) { *result = value; return 0; }
#define CREATES(name) GIVES(name, void *, calloc(1, sizeof(int)))

static int (*real_set_attribute)(void *, int, int, int64_t, const void *);

void *dlsym(void *library, const char *name) {
  void *(*find)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  Dl_info caller, program;
  dladdr(__builtin_return_address(0), &caller);
  dladdr((void *)getauxval(AT_ENTRY), &program);
  char own_name[256];
  snprintf(own_name, sizeof own_name, "idle_%s", name);
  /* cuDNN loads the kernels that it compiles. */
  int loads = strstr(name, "cuLibrary") || strstr(name, "cuKernel") || strstr(name, "cuFunc");
  void *own = caller.dli_fbase == program.dli_fbase || loads ? find(RTLD_DEFAULT, own_name) : NULL;
  if (own && !strcmp(name, "cudnnBackendSetAttribute")) real_set_attribute = find(library, name);
  return own ? own : find(library, name);
}

/* The driver. */

static int field(const char *quoted_name) {
  return atoi(strchr(strstr(getenv("IDLE_GPU"), quoted_name), ':') + 1);
}

int idle_cuDeviceGetAttribute(int *value, int attribute) {
  enum { PROCESSORS = 16, MAJOR = 75, MINOR = 76, SHARED_MEMORY = 97 };
  switch (attribute) {
  case PROCESSORS: *value = field("\"multiProcessorCount\""); break;
  case MAJOR: *value = field("\"deviceVer\"") / 100; break;
  case MINOR: *value = field("\"deviceVer\"") / 10 % 10; break;
  case SHARED_MEMORY: *value = field("\"maxSharedMemoryPerBlockOptin\""); break;
  default: *value = 0;
  }
  return 0;
}

int idle_cuMemGetInfo_v2(size_t *free, size_t *total) {
  *free = *total = (size_t)80 << 30;
  return 0;
}

/* Addresses with nothing behind them. */
int idle_cuMemAlloc_v2(uint64_t *address, size_t bytes) {
  static atomic_uint_least64_t next = 1 << 20;
  *address = atomic_fetch_add(&next, (bytes + 511) / 512 * 512);
  return 0;
}

int idle_cuMemHostAlloc(void **memory, size_t bytes) {
  *memory = malloc(bytes);
  return 0;
}

/* A stream is whether it is being captured. Its graph has no nodes. */
int idle_cuStreamBeginCapture_v2(int *stream) { return (*stream)++; }
int idle_cuStreamEndCapture(int *stream) { return --*stream; }

int idle_cuStreamIsCapturing(int *stream, int *status) {
  *status = *stream;
  return 0;
}

GIVES(cuDeviceGetCount, int, 1)
GIVES(cuDriverGetVersion, int, 13000)
CREATES(cuStreamCreate)
SUCCEEDS(cuCtxGetCurrent) SUCCEEDS(cuDeviceGet) SUCCEEDS(cuDeviceGetName) SUCCEEDS(cuInit)
SUCCEEDS(cuDevicePrimaryCtxRetain) SUCCEEDS(cuStreamDestroy_v2) SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuStreamGetCaptureInfo_v2) SUCCEEDS(cuStreamUpdateCaptureDependencies)
SUCCEEDS(cuEventCreate) SUCCEEDS(cuEventDestroy_v2) SUCCEEDS(cuEventQuery) SUCCEEDS(cuEventRecord)
SUCCEEDS(cuEventSynchronize) SUCCEEDS(cuGraphDestroy) SUCCEEDS(cuGraphExecDestroy)
SUCCEEDS(cuGraphGetNodes) SUCCEEDS(cuGraphInstantiateWithFlags) SUCCEEDS(cuGraphLaunch)
SUCCEEDS(cuMemFree_v2) SUCCEEDS(cuMemFreeHost) SUCCEEDS(cuMemcpyHtoDAsync_v2) SUCCEEDS(cuMemsetD8Async)
SUCCEEDS(cuFuncSetAttribute) SUCCEEDS(cuLaunchKernel) SUCCEEDS(cuModuleGetFunction)
SUCCEEDS(cuModuleLoadData) SUCCEEDS(cuModuleUnload) SUCCEEDS(cuLibraryUnload)
CREATES(cuLibraryLoadData) CREATES(cuLibraryGetKernel) CREATES(cuKernelGetFunction)
SUCCEEDS(cuKernelSetAttribute) GIVES(cuKernelGetAttribute, int, 0)

/* cuBLASLt takes every problem. */

int idle_cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d,
                                        void *preference, int most, void *results, int *count) {
  *count = 1;
  return 0;
}

CREATES(cublasLtCreate)
SUCCEEDS(cublasLtDestroy) SUCCEEDS(cublasLtMatmul)

/* cuDNN gets the profile in place of a handle. */

static void *profile(void) {
  enum { DEVICEPROP_DESCRIPTOR = 38, JSON_REPRESENTATION = 2702, TYPE_CHAR = 24 };
  static _Thread_local void *descriptor;
  if (!descriptor) {
    void *cudnn = dlopen("libcudnn_graph.so.9", RTLD_LAZY | RTLD_NOLOAD);
    int (*create)(int, void **) = dlsym(cudnn, "cudnnBackendCreateDescriptor");
    int (*finalize)(void *) = dlsym(cudnn, "cudnnBackendFinalize");
    const char *json = getenv("IDLE_GPU");
    create(DEVICEPROP_DESCRIPTOR, &descriptor);
    real_set_attribute(descriptor, JSON_REPRESENTATION, TYPE_CHAR, strlen(json), json);
    finalize(descriptor);
  }
  return &descriptor;
}

int idle_cudnnBackendSetAttribute(void *descriptor, int name, int type, int64_t count, const void *values) {
  enum { HEURISTIC_GRAPH = 201, HEURISTIC_PROFILE = 204, PLAN_HANDLE = 400, PLAN_PROFILE = 407 };
  enum { GRAPH_HANDLE = 800, TYPE_DESCRIPTOR = 15 };
  if (name == GRAPH_HANDLE) return 0;
  if (name == PLAN_HANDLE) return real_set_attribute(descriptor, PLAN_PROFILE, TYPE_DESCRIPTOR, 1, profile());
  if (name == HEURISTIC_GRAPH) real_set_attribute(descriptor, HEURISTIC_PROFILE, TYPE_DESCRIPTOR, 1, profile());
  return real_set_attribute(descriptor, name, type, count, values);
}

CREATES(cudnnCreate)
SUCCEEDS(cudnnDestroy) SUCCEEDS(cudnnSetStream) SUCCEEDS(cudnnBackendExecute)
