/* Embeds the compiled kernels as ms_mover_image. */
__asm__(".section .rodata\n"
        ".balign 64\n"
        ".globl ms_mover_image\n"
        ".hidden ms_mover_image\n"
        "ms_mover_image:\n"
        ".incbin \"src/device/mover.fatbin\"\n"
        ".previous\n");
