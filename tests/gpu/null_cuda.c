/* A CUDA driver, runtime and cuDNN that accept every call and compute nothing.
 *
 * Under LD_PRELOAD, the real mxnet-cu112 runs its graph passes, context checks, memory pool and
 * run-time compiler on it. Every copy from a card gives zeros, so it shows nothing about numbers.
 *
 *   NULL_CUDA_CARDS       how many cards there are (4); CUDA_VISIBLE_DEVICES chooses among them
 *   NULL_CUDA_GB          the memory of each, in units of 10^9 bytes (16)
 *   NULL_CUDA_SM          their compute capability, as 86 for 8.6 (86)
 *   NULL_CUDA_DRIVER      the newest CUDA that the driver supports, as 12020 for 12.2 (12020)
 *   NULL_CUDA_KERNEL_US   microseconds that a card takes for each convolution (0)
 *   NULL_CUDA_LOG         a file that gets a line "<process id> <card>" for each card that is used
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { MAX_CARDS = 8, PAGE = 4096, MAX_THREADS = 1024, MAX_SHARED_BYTES = 49152 };
enum { SUCCESS = 0, OUT_OF_MEMORY = 2, BAD_CONFIGURATION = 9, NO_DEVICE = 100, BAD_DEVICE = 101 };
enum { DEVICE_TO_HOST = 2 };

/* `Counters` in null_cuda.py reads this. */
struct {
    int64_t allocations;
    int64_t waits;
    int64_t bytes_to_host;
    int64_t serial_rows; /* Rows that the gradient of `take` walks one by one. */
    int64_t used_bytes[MAX_CARDS];
    int64_t peak_bytes[MAX_CARDS];
} null_cuda_counters;

#define COUNT(field, amount) __sync_fetch_and_add(&null_cuda_counters.field, amount)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread int device;
static __thread int last_error;

static int64_t setting(const char *name, int64_t otherwise) {
    const char *text = getenv(name);
    return text ? atoll(text) : otherwise;
}

static int give_handle(void **handle) {
    static char anything;
    *handle = &anything;
    return SUCCESS;
}

/* Cards */

/* Fills `cards` with the machine's number of each visible card, and returns their count. */
static int visible_cards(int cards[MAX_CARDS]) {
    const int installed = setting("NULL_CUDA_CARDS", 4);
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (!list) list = "0,1,2,3,4,5,6,7";
    int count = 0;
    while (count < MAX_CARDS) {
        char *end;
        const int card = strtol(list, &end, 10);
        if (end == list || card < 0 || card >= installed) break;
        cards[count++] = card;
        list = *end ? end + 1 : end;
    }
    return count;
}

/* A real driver would now make a context on the card, which takes some of its memory. */
static void log_use(void) {
    static int logged[MAX_CARDS];
    const char *path = getenv("NULL_CUDA_LOG");
    if (!path || __sync_lock_test_and_set(&logged[device], 1)) return;
    int cards[MAX_CARDS];
    visible_cards(cards);
    FILE *file = fopen(path, "a");
    if (!file) abort();
    fprintf(file, "%d %d\n", getpid(), cards[device]);
    fclose(file);
}

int cudaGetDeviceCount(int *count) {
    int cards[MAX_CARDS];
    *count = visible_cards(cards);
    return *count ? SUCCESS : NO_DEVICE;
}

int cudaSetDevice(int number) {
    int cards[MAX_CARDS];
    if (number >= visible_cards(cards)) return BAD_DEVICE;
    device = number;
    return SUCCESS;
}

int cudaGetDevice(int *number) {
    *number = device;
    return SUCCESS;
}

int cudaDeviceGetAttribute(int *value, int attribute, int number) {
    switch (attribute) {
        case 1: *value = MAX_THREADS; break;
        case 5: *value = INT32_MAX; break; /* Blocks along x. */
        case 8: *value = MAX_SHARED_BYTES; break;
        case 10: *value = 32; break;   /* Threads of a warp. */
        case 16: *value = 80; break;   /* Multiprocessors. */
        case 39: *value = 2048; break; /* Threads of a multiprocessor. */
        case 75: *value = setting("NULL_CUDA_SM", 86) / 10; break;
        case 76: *value = setting("NULL_CUDA_SM", 86) % 10; break;
        default: *value = 65535;
    }
    return SUCCESS;
}

/* The fields of CUDA 11's cudaDeviceProp that MXNet reads. */
typedef struct {
    char before[360];
    int major, minor;
    char after[344];
} Properties;

int cudaGetDeviceProperties(Properties *properties, int number) {
    memset(properties, 0, sizeof *properties);
    cudaDeviceGetAttribute(&properties->major, 75, number);
    return cudaDeviceGetAttribute(&properties->minor, 76, number);
}

int cudaDriverGetVersion(int *version) {
    *version = setting("NULL_CUDA_DRIVER", 12020);
    return SUCCESS;
}

int cudaDeviceCanAccessPeer(int *can, int from, int to) {
    *can = 1;
    return SUCCESS;
}

/* The driver's own interface */

int cuDriverGetVersion(int *version) { return cudaDriverGetVersion(version); }
int cuDeviceGetCount(int *count) { return cudaGetDeviceCount(count); }

int cuDeviceGet(int *handle, int number) {
    *handle = number;
    return SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int handle) {
    return cudaDeviceGetAttribute(value, attribute, handle);
}

int cuDeviceGetName(char *name, int length, int handle) {
    snprintf(name, length, "Null card");
    return SUCCESS;
}

/* Memory. A card's memory is address space that nothing touches, after one page of bookkeeping. */

typedef struct {
    int64_t size;
    int device;
} Block;

static int64_t card_bytes(void) { return setting("NULL_CUDA_GB", 16) * 1000000000; }

int cudaMalloc(void **pointer, size_t size) {
    log_use();
    pthread_mutex_lock(&lock);
    const int64_t used = null_cuda_counters.used_bytes[device] + size;
    const int fits = used <= card_bytes();
    if (fits) {
        null_cuda_counters.allocations++;
        null_cuda_counters.used_bytes[device] = used;
        if (used > null_cuda_counters.peak_bytes[device]) null_cuda_counters.peak_bytes[device] = used;
    }
    pthread_mutex_unlock(&lock);
    if (!fits) return OUT_OF_MEMORY;

    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    Block *block = mmap(NULL, PAGE + size, PROT_NONE, flags, -1, 0);
    if (block == MAP_FAILED || mprotect(block, PAGE, PROT_READ | PROT_WRITE)) abort();
    *block = (Block){size, device};
    *pointer = (char *)block + PAGE; /* As on a real card, the host crashes if it reads this. */
    return SUCCESS;
}

int cudaMallocPitch(void **pointer, size_t *pitch, size_t width, size_t height) {
    *pitch = width;
    return cudaMalloc(pointer, width * height);
}

int cudaFree(void *pointer) {
    if (!pointer) return SUCCESS;
    Block *block = (Block *)((char *)pointer - PAGE);
    pthread_mutex_lock(&lock);
    null_cuda_counters.used_bytes[block->device] -= block->size;
    pthread_mutex_unlock(&lock);
    munmap(block, PAGE + block->size);
    return SUCCESS;
}

int cudaMemGetInfo(size_t *unused, size_t *total) {
    *total = card_bytes();
    *unused = *total - null_cuda_counters.used_bytes[device];
    return SUCCESS;
}

int cudaHostAlloc(void **pointer, size_t size, int flags) {
    log_use();
    return posix_memalign(pointer, PAGE, size) ? OUT_OF_MEMORY : SUCCESS;
}

int cudaFreeHost(void *pointer) {
    free(pointer);
    return SUCCESS;
}

int cudaMemcpy(void *target, const void *source, size_t size, int direction) {
    if (direction == DEVICE_TO_HOST) {
        COUNT(bytes_to_host, size);
        memset(target, 0, size);
    }
    return SUCCESS;
}

int cudaMemcpyAsync(void *target, const void *source, size_t size, int direction, void *stream) {
    return cudaMemcpy(target, source, size, direction);
}

int cudaMemcpy2DAsync(char *target, size_t target_pitch, const void *source, size_t source_pitch,
                      size_t width, size_t height, int direction, void *stream) {
    for (size_t row = 0; direction == DEVICE_TO_HOST && row < height; row++) {
        cudaMemcpy(target + row * target_pitch, source, width, direction);
    }
    return SUCCESS;
}

/* Time. A card runs one convolution at a time. Each of MXNet's threads has its own stream. */

static int64_t card_free_at[MAX_CARDS];
static __thread int64_t stream_done_at;

static int64_t microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static int queue_convolution(void) {
    const int64_t duration = setting("NULL_CUDA_KERNEL_US", 0);
    const int64_t now = microseconds();
    pthread_mutex_lock(&lock);
    const int64_t start = card_free_at[device] > now ? card_free_at[device] : now;
    stream_done_at = card_free_at[device] = start + duration;
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}

int cudnnConvolutionForward() { return queue_convolution(); }
int cudnnConvolutionBackwardData() { return queue_convolution(); }
int cudnnConvolutionBackwardFilter() { return queue_convolution(); }

int cudaStreamCreate(void **stream) {
    log_use();
    return give_handle(stream);
}

int cudaStreamSynchronize(void *stream) {
    COUNT(waits, 1);
    const int64_t remaining = stream_done_at - microseconds();
    if (remaining > 0) usleep(remaining);
    return SUCCESS;
}

/* Kernels */

typedef struct {
    unsigned x, y, z;
} Extent;

static __thread struct {
    Extent grid, block;
    size_t shared_bytes;
    void *stream;
} pending;

int __cudaPushCallConfiguration(Extent grid, Extent block, size_t shared_bytes, void *stream) {
    pending.grid = grid;
    pending.block = block;
    pending.shared_bytes = shared_bytes;
    pending.stream = stream;
    return SUCCESS;
}

int __cudaPopCallConfiguration(Extent *grid, Extent *block, size_t *shared_bytes, void **stream) {
    *grid = pending.grid;
    *block = pending.block;
    *shared_bytes = pending.shared_bytes;
    *stream = pending.stream;
    return SUCCESS;
}

enum { MAX_SERIAL_KERNELS = 1024 };
static const void *serial_kernels[MAX_SERIAL_KERNELS];
static int serial_kernel_count;

void **__cudaRegisterFatBinary(void *binary) {
    static void *module;
    return &module;
}

void __cudaRegisterFunction(void **module, const void *kernel, char *entry, const char *name) {
    if (!strstr(name, "AddTakeGradKernel")) return;
    if (serial_kernel_count == MAX_SERIAL_KERNELS) abort();
    serial_kernels[serial_kernel_count++] = kernel;
}

static int is_launchable(Extent grid, Extent block, size_t shared_bytes) {
    const uint64_t threads = (uint64_t)block.x * block.y * block.z;
    const int grid_fits = grid.x && grid.y && grid.z && grid.y <= 65535 && grid.z <= 65535;
    return grid_fits && threads && threads <= MAX_THREADS && shared_bytes <= MAX_SHARED_BYTES;
}

int cudaLaunchKernel(const void *kernel, Extent grid, Extent block, void **arguments,
                     size_t shared_bytes, void *stream) {
    if (!is_launchable(grid, block, shared_bytes)) return last_error = BAD_CONFIGURATION;
    for (int i = 0; i < serial_kernel_count; i++) {
        if (serial_kernels[i] == kernel) COUNT(serial_rows, *(int *)arguments[3]);
    }
    return SUCCESS;
}

int cudaPeekAtLastError(void) { return last_error; }

int cudaGetLastError(void) {
    const int error = last_error;
    last_error = SUCCESS;
    return error;
}

const char *cudaGetErrorString(int error) {
    switch (error) {
        case OUT_OF_MEMORY: return "out of memory";
        case BAD_CONFIGURATION: return "invalid configuration argument";
        case NO_DEVICE: return "no CUDA-capable device is detected";
        case BAD_DEVICE: return "invalid device ordinal";
        default: return "no error";
    }
}

/* CUDA 11's cudaFuncAttributes. */
typedef struct {
    size_t memory_sizes[3];
    int max_threads, registers, ptx_version, binary_version, others[3];
} KernelAttributes;

int cudaFuncGetAttributes(KernelAttributes *attributes, const void *kernel) {
    *attributes = (KernelAttributes){.max_threads = MAX_THREADS, .ptx_version = 80, .binary_version = 80};
    return SUCCESS;
}

int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) {
    *blocks = 2;
    return SUCCESS;
}

/* cuDNN offers one algorithm for each convolution, which needs no workspace. */

size_t cudnnGetVersion(void) { return 8906; }

enum { ALGORITHM_RESULT_BYTES = 48 };

#define CONVOLUTION_QUERIES(Pass)                                                              \
    int cudnnGetConvolution##Pass##AlgorithmMaxCount(void *handle, int *count) {               \
        *count = 1;                                                                            \
        return SUCCESS;                                                                        \
    }                                                                                          \
    int cudnnGetConvolution##Pass##Algorithm_v7(void *handle, void *a, void *b, void *c,       \
                                                void *d, int most, int *count, void *found) {  \
        *count = 1;                                                                            \
        memset(found, 0, ALGORITHM_RESULT_BYTES);                                              \
        return SUCCESS;                                                                        \
    }                                                                                          \
    int cudnnFindConvolution##Pass##Algorithm(void *handle, void *a, void *b, void *c,         \
                                              void *d, int most, int *count, void *found) {    \
        return cudnnGetConvolution##Pass##Algorithm_v7(handle, a, b, c, d, most, count, found);\
    }                                                                                          \
    int cudnnGetConvolution##Pass##WorkspaceSize(void *handle, void *a, void *b, void *c,      \
                                                 void *d, int algorithm, size_t *size) {       \
        *size = 0;                                                                             \
        return SUCCESS;                                                                        \
    }

CONVOLUTION_QUERIES(Forward)
CONVOLUTION_QUERIES(BackwardData)
CONVOLUTION_QUERIES(BackwardFilter)

int cudnnDropoutGetStatesSize(void *handle, size_t *size) {
    *size = PAGE;
    return SUCCESS;
}

int cudnnDropoutGetReserveSpaceSize(void *tensor, size_t *size) {
    *size = sizeof(float);
    return SUCCESS;
}

/* Calls that only make a handle */

#define MAKES_HANDLE(name) \
    int name(void **handle) { return give_handle(handle); }

MAKES_HANDLE(cuModuleLoadData) MAKES_HANDLE(cuModuleGetFunction)
MAKES_HANDLE(cudaEventCreateWithFlags) MAKES_HANDLE(cublasCreate_v2) MAKES_HANDLE(cudnnCreate)
MAKES_HANDLE(curandCreateGenerator) MAKES_HANDLE(cusolverDnCreate)

/* Calls that do nothing. The run-time compiler, NVRTC, is the real one. */

#define DOES_NOTHING(name) \
    int name() { return SUCCESS; }

DOES_NOTHING(__cudaInitModule) DOES_NOTHING(__cudaRegisterFatBinaryEnd)
DOES_NOTHING(__cudaRegisterVar) DOES_NOTHING(__cudaUnregisterFatBinary)
DOES_NOTHING(cuDevicePrimaryCtxRetain) DOES_NOTHING(cuGetErrorString)
DOES_NOTHING(cuGraphKernelNodeGetParams) DOES_NOTHING(cuGraphNodeGetType) DOES_NOTHING(cuInit)
DOES_NOTHING(cuLaunchKernel) DOES_NOTHING(cuModuleLoadDataEx) DOES_NOTHING(cuModuleUnload)
DOES_NOTHING(cublasDdot_v2) DOES_NOTHING(cublasDestroy_v2) DOES_NOTHING(cublasDgemmStridedBatched)
DOES_NOTHING(cublasDgemm_v2) DOES_NOTHING(cublasGemmEx) DOES_NOTHING(cublasGemmStridedBatchedEx)
DOES_NOTHING(cublasGetMathMode) DOES_NOTHING(cublasHgemmStridedBatched) DOES_NOTHING(cublasSdot_v2)
DOES_NOTHING(cublasSetMathMode) DOES_NOTHING(cublasSetPointerMode_v2)
DOES_NOTHING(cublasSetStream_v2) DOES_NOTHING(cublasSgemmEx) DOES_NOTHING(cublasSgemmStridedBatched)
DOES_NOTHING(cublasSgemm_v2) DOES_NOTHING(cudaDeviceEnablePeerAccess)
DOES_NOTHING(cudaDeviceGetP2PAttribute) DOES_NOTHING(cudaDeviceSynchronize)
DOES_NOTHING(cudaEventDestroy) DOES_NOTHING(cudaEventRecord) DOES_NOTHING(cudaMemcpyPeerAsync)
DOES_NOTHING(cudaMemsetAsync) DOES_NOTHING(cudaStreamDestroy) DOES_NOTHING(cudaStreamWaitEvent)
DOES_NOTHING(cudnnActivationBackward) DOES_NOTHING(cudnnActivationForward)
DOES_NOTHING(cudnnAddTensor) DOES_NOTHING(cudnnBatchNormalizationBackward)
DOES_NOTHING(cudnnBatchNormalizationForwardInference)
DOES_NOTHING(cudnnBatchNormalizationForwardTraining) DOES_NOTHING(cudnnConvolutionBackwardBias)
DOES_NOTHING(cudnnCreateActivationDescriptor) DOES_NOTHING(cudnnCreateConvolutionDescriptor)
DOES_NOTHING(cudnnCreateDropoutDescriptor) DOES_NOTHING(cudnnCreateFilterDescriptor)
DOES_NOTHING(cudnnCreatePoolingDescriptor) DOES_NOTHING(cudnnCreateTensorDescriptor)
DOES_NOTHING(cudnnDeriveBNTensorDescriptor) DOES_NOTHING(cudnnDestroy)
DOES_NOTHING(cudnnDestroyActivationDescriptor) DOES_NOTHING(cudnnDestroyConvolutionDescriptor)
DOES_NOTHING(cudnnDestroyDropoutDescriptor) DOES_NOTHING(cudnnDestroyFilterDescriptor)
DOES_NOTHING(cudnnDestroyPoolingDescriptor) DOES_NOTHING(cudnnDestroyTensorDescriptor)
DOES_NOTHING(cudnnDropoutBackward) DOES_NOTHING(cudnnDropoutForward)
DOES_NOTHING(cudnnPoolingBackward) DOES_NOTHING(cudnnPoolingForward)
DOES_NOTHING(cudnnRestoreDropoutDescriptor) DOES_NOTHING(cudnnSetActivationDescriptor)
DOES_NOTHING(cudnnSetConvolution2dDescriptor) DOES_NOTHING(cudnnSetConvolutionGroupCount)
DOES_NOTHING(cudnnSetConvolutionMathType) DOES_NOTHING(cudnnSetConvolutionNdDescriptor)
DOES_NOTHING(cudnnSetDropoutDescriptor) DOES_NOTHING(cudnnSetFilter4dDescriptor)
DOES_NOTHING(cudnnSetFilterNdDescriptor) DOES_NOTHING(cudnnSetPooling2dDescriptor)
DOES_NOTHING(cudnnSetPoolingNdDescriptor) DOES_NOTHING(cudnnSetStream)
DOES_NOTHING(cudnnSetTensor4dDescriptor) DOES_NOTHING(cudnnSetTensorNdDescriptor)
DOES_NOTHING(cudnnSoftmaxBackward) DOES_NOTHING(cudnnSoftmaxForward)
DOES_NOTHING(curandDestroyGenerator) DOES_NOTHING(curandGenerate) DOES_NOTHING(curandGenerateNormal)
DOES_NOTHING(curandGenerateNormalDouble) DOES_NOTHING(curandGenerateUniform)
DOES_NOTHING(curandGenerateUniformDouble) DOES_NOTHING(curandSetGeneratorOffset)
DOES_NOTHING(curandSetPseudoRandomGeneratorSeed) DOES_NOTHING(curandSetStream)
DOES_NOTHING(cusolverDnDestroy) DOES_NOTHING(cusolverDnSetStream)
