/* Prints one seed's payload in hex, a line for each vector width that this CPU has. */
#include <stdio.h>

/* NOLINTNEXTLINE(bugprone-suspicious-include): the widths are private to that file. */
#include "core/payload.c"

#define STEPS 8

static void print(void (*fill)(struct sb_payload *, char *, size_t))
{
	struct sb_payload payload;
	char bytes[STEPS * SB_PAYLOAD_STEP];

	sb_payload_seed(&payload, 2026);
	/* In two fills, so that the state that one leaves for the next counts too. */
	fill(&payload, bytes, 1);
	fill(&payload, bytes + SB_PAYLOAD_STEP, STEPS - 1);
	for (size_t i = 0; i < sizeof(bytes); i++)
		printf("%02x", (unsigned char)bytes[i]);
	putchar('\n');
}

int main(void)
{
	print(fill_128);
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx2"))
		print(fill_256);
	if (__builtin_cpu_supports("avx512f"))
		print(fill_512);
#endif
	return 0;
}
