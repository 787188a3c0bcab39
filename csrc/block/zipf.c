/*
 * Rejection-inversion (Hormann and Derflinger, 1996): pick a point under the curve x^-exponent by
 * inverting its integral, round it to a rank, and keep it if it lies in that rank's exact share.
 */
#include "block/zipf.h"

#include <math.h>

static double area_up_to(const struct sb_zipf *zipf, double x)
{
	double power = 1 - zipf->exponent;

	return power == 0 ? log(x) : expm1(power * log(x)) / power;
}

static double point_with_area(const struct sb_zipf *zipf, double area)
{
	double power = 1 - zipf->exponent;

	return exp(power == 0 ? area : log1p(fmax(power * area, -1)) / power);
}

void sb_zipf_init(struct sb_zipf *zipf, uint64_t count, double exponent)
{
	zipf->exponent = exponent;
	zipf->count = (double)count;
	zipf->least_area = area_up_to(zipf, 1.5) - 1;
	zipf->most_area = area_up_to(zipf, zipf->count + 0.5);
}

uint64_t sb_zipf_next(const struct sb_zipf *zipf, struct sb_random *random)
{
	for (;;) {
		double area = zipf->least_area +
			      sb_random_unit(random) * (zipf->most_area - zipf->least_area);
		double rank = fmin(fmax(round(point_with_area(zipf, area)), 1), zipf->count);

		if (rank == 1 || area >= area_up_to(zipf, rank + 0.5) - pow(rank, -zipf->exponent))
			return (uint64_t)rank - 1;
	}
}
