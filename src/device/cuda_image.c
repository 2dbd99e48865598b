/* Embeds the compiled kernels as ms_kernel_image. */
__asm__(".section .rodata\n"
        ".balign 64\n"
        ".globl ms_kernel_image\n"
        ".hidden ms_kernel_image\n"
        "ms_kernel_image:\n"
        ".incbin \"src/device/kernels.fatbin\"\n"
        ".previous\n");
