/* Ranks drawn with probability proportional to rank^-exponent, in constant time and memory. */
#ifndef SB_ZIPF_H
#define SB_ZIPF_H

#include "core/random.h"

struct sb_zipf {
	double exponent, count;
	double least_area, most_area;
};

void sb_zipf_init(struct sb_zipf *zipf, uint64_t count, double exponent);

/* In [0, count); 0 is the likeliest. */
uint64_t sb_zipf_next(const struct sb_zipf *zipf, struct sb_random *random);

#endif
