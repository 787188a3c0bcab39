#include "core/payload.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "core/random.h"

/* One body for every vector width. Unrolled, the whole state stays in registers. */
/* clang-format off */
#define DEFINE_FILL(name, width)							\
	static void name(struct sb_payload *payload, char *out, size_t steps)		\
	{										\
		typedef uint64_t vector __attribute__((vector_size(width)));		\
		enum { VECTORS = SB_PAYLOAD_STEP / (width) };				\
		vector older[VECTORS], newer[VECTORS];					\
											\
		memcpy(older, payload->older, sizeof(older));				\
		memcpy(newer, payload->newer, sizeof(newer));				\
		for (; steps; steps--) {						\
			_Pragma("GCC unroll 8")						\
			for (int i = 0; i < VECTORS; i++, out += (width)) {		\
				vector x = older[i] ^ (older[i] << 23), y = newer[i];	\
				vector sum = older[i] + y;				\
											\
				memcpy(out, &sum, width);				\
				older[i] = y;						\
				newer[i] = x ^ (x >> 18) ^ y ^ (y >> 5);		\
			}								\
		}									\
		memcpy(payload->older, older, sizeof(older));				\
		memcpy(payload->newer, newer, sizeof(newer));				\
	}

/* SSE2 and NEON belong to their architectures, so this one needs no check. */
DEFINE_FILL(fill_128, 16)
#ifdef __x86_64__
__attribute__((target("avx2"))) DEFINE_FILL(fill_256, 32)
__attribute__((target("avx512f"))) DEFINE_FILL(fill_512, 64)
#endif

static void fill_steps(struct sb_payload *payload, char *out, size_t steps)
/* clang-format on */
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx512f"))
		fill_512(payload, out, steps);
	else if (__builtin_cpu_supports("avx2"))
		fill_256(payload, out, steps);
	else
#endif
		fill_128(payload, out, steps);
}

int sb_payload_init(struct sb_payload *payload)
{
	return getentropy(payload, sizeof(*payload)) ? -errno : 0;
}

void sb_payload_seed(struct sb_payload *payload, uint64_t seed)
{
	struct sb_random random = sb_random_stream(seed, 0);

	for (int lane = 0; lane < SB_PAYLOAD_LANES; lane++) {
		payload->older[lane] = sb_random_next(&random);
		payload->newer[lane] = sb_random_next(&random);
	}
}

void sb_payload_fill(struct sb_payload *payload, void *buffer, size_t size)
{
	size_t tail = size % SB_PAYLOAD_STEP;
	char last[SB_PAYLOAD_STEP];

	fill_steps(payload, buffer, size / SB_PAYLOAD_STEP);
	if (tail) {
		fill_steps(payload, last, 1);
		memcpy((char *)buffer + size - tail, last, tail);
	}
}
