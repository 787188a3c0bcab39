/* The S3 engine: an event loop for each thread, over one of two transports. */
#ifndef SB_S3_H
#define SB_S3_H

#include "core/run.h"

extern const struct sb_engine sb_s3_engine;

/* Of the libraries that were loaded, which may be newer than those built against. */
struct sb_s3_versions {
	const char *curl, *tls, *crypto;
};

struct sb_s3_versions sb_s3_versions(void);

#endif
