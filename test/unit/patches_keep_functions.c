/* interpose/patch.c on the prologues that CUDA's drivers have, and on others of compilers'. Each
 * function gives its argument plus one, or 0 once `state` is 7. */
#include "config.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "interpose/patch.h"
#include "unit.h"

typedef int function(int);

function branches_first, pushes_first, loads_first, calls_first;
__attribute__((used)) static volatile int state;

#define FUNCTION(name, code) __asm__(".text; .p2align 4; .globl " #name ";" #name ":" code)

#if defined(__x86_64__)
FUNCTION(branches_first, "cmpl $7, state(%rip); je 1f; movzwl %di, %edi; lea 1(%rdi), %eax; ret;"
                         "1: xor %eax, %eax; ret");
FUNCTION(pushes_first, "push %rbp; mov %rsp, %rbp; push %r12; sub $8, %rsp; cmpl $7, state(%rip);"
                       "lea 1(%rdi), %eax; jne 1f; xor %eax, %eax; 1: leave; ret");
FUNCTION(loads_first, "mov state(%rip), %r8d; lea -7(%r8, %r8, 1), %ecx; lea 1(%rdi), %eax;"
                      "cmp $7, %ecx; jne 1f; xor %eax, %eax; 1: ret");
FUNCTION(calls_first, "endbr64; call branches_first; .fill 8, 1, 0x90; ret");
#elif defined(__aarch64__)
#define END "cmp w1, 7; csinc w0, wzr, w0, eq; ret"
FUNCTION(branches_first, "adrp x1, state; mov w2, 1; movk w2, 1, lsl 16;"
                         "ldr w1, [x1, :lo12:state];" END);
FUNCTION(pushes_first, "hint 34; stp x29, x30, [sp, -16]!; mov x29, sp; adrp x1, state;"
                       "ldr w1, [x1, :lo12:state]; ldp x29, x30, [sp], 16;" END);
FUNCTION(loads_first, "adrp x2, __executable_start; ldr w2, [x2]; adrp x1, state;"
                      "ldr w1, [x1, :lo12:state];" END);
FUNCTION(calls_first, "nop; b branches_first; nop; nop");
#else
#define LACKS_PATCHES
__asm__(".text; branches_first: pushes_first: loads_first: calls_first:");
#endif

enum {
    MARK = 1000,
    THREADS = 3
};

static function *const functions[] = {branches_first, pushes_first, loads_first};
static function *trampolines[COUNT_OF(functions)];
static atomic_int started;

#define TARGET(i)                                                                                  \
    static int target_##i(int x)                                                                   \
    {                                                                                              \
        return MARK + trampolines[i](x);                                                           \
    }
TARGET(0)
TARGET(1)
TARGET(2)
static function *const targets[] = {target_0, target_1, target_2};

static void *call_until_patched(void *arg)
{
    function *called = *(function **)arg;
    int result;

    started++;
    while ((result = called(5)) == 6)
        ;
    CHECK_EQ(result, MARK + 6);
    return NULL;
}

static void patch_beside_threads(void)
{
    pthread_t threads[THREADS];
    struct ms_patches patches;

    CHECK_EQ(ms_patches_open(COUNT_OF(functions), &patches), 0);
    for (int i = 0; i < COUNT_OF(functions); i++) {
        trampolines[i] = (function *)ms_patches_next_trampoline(&patches);
        CHECK_EQ(ms_patches_add(&patches, (uintptr_t)functions[i], (uintptr_t)targets[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, call_until_patched, (void *)&functions[i]);
    while (started < THREADS)
        usleep(100);
    CHECK_EQ(ms_patches_commit(&patches), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);

    state = 7;
    for (int i = 0; i < COUNT_OF(functions); i++)
        CHECK_EQ(functions[i](5), MARK);
}

/* A function takes only one patch. */
static void running_functions_are_patched(void)
{
    int status;

    if (!fork()) {
        patch_beside_threads();
        _exit(EXIT_SUCCESS);
    }
    wait(&status);
    CHECK_EQ(status, 0);
}

static void call_is_not_moved(void)
{
    struct ms_patches patches;

    CHECK_EQ(ms_patches_open(1, &patches), 0);
    CHECK_EQ(ms_patches_add(&patches, (uintptr_t)calls_first, (uintptr_t)target_0), ENOEXEC);
}

int main(void)
{
#ifdef LACKS_PATCHES
    return 77;
#endif
    RUN(running_functions_are_patched, 30);
    RUN(call_is_not_moved, 1);
    return 0;
}
