/* The S3 engine's plan, which storbench/s3/engine.py fills in, and what its workers share. */
#ifndef SB_S3_JOB_H
#define SB_S3_JOB_H

#include <stdatomic.h>

#include "core/plan.h"
#include "s3/checksum.h"
#include "s3/external.h"
#include "s3/text.h"
#include "s3/tls.h"

enum sb_verb {
	SB_GET,
	SB_PUT,
	SB_HEAD,
	SB_LIST,
	SB_DELETE,
	SB_VERBS
};

enum sb_listing {
	SB_OBJECTS,
	SB_VERSIONS,
	SB_UPLOADS,
	SB_LISTINGS
};

/* Which requests carry one of the job's headers: those of its scope, and of the later ones. */
enum sb_scope {
	SB_ANY_REQUEST = '0',
	SB_OBJECT_DATA, /* those that read or write an object */
	SB_NEW_OBJECT	/* a put, or the request that begins an upload */
};

/* Where the checksum of a put comes from, and where it goes. */
enum sb_checksum_place {
	SB_IN_HEADER,
	SB_IN_TRAILER,
	SB_BY_TRANSPORT,
	SB_CHECKSUM_PLACES
};

#define SB_NO_SERIES UINT64_MAX
#define SB_MAX_JOB_HEADERS 20
#define SB_MAX_JOB_PARAMETERS 4

/* A verb's share of the mix, and the series that time it. */
struct sb_verb_plan {
	uint64_t weight, series, service_series, part_series, first_byte_series;
	uint64_t band_series; /* the first band's */
};

struct sb_s3_job {
	/* Strings lie end to end, each with its NUL. */
	struct sb_bytes endpoints; /* of each: its URL, its Host header, the bucket's path */
	uint64_t endpoint_count;
	uint64_t endpoint_series;	   /* the first endpoint's */
	struct sb_bytes region, ca_bundle; /* the bundle is empty if none is used */
	struct sb_bytes credentials;	   /* key, secret and token; empty ones sign nothing */
	uint64_t clock_shift;		   /* seconds added to the time of signing */
	uint64_t signed_payload, insecure;
	uint64_t ip_version; /* 4 or 6 if the endpoints have addresses of that kind only, or else 0
			      */
	uint64_t checksum, checksum_place; /* enum sb_algorithm, enum sb_checksum_place */
	struct sb_bytes headers; /* of each: its enum sb_scope, its name in lower case, its value */
	struct sb_bytes hidden;	 /* further strings to keep out of messages */
	uint64_t external;	 /* the transport */

	struct sb_bytes verbs; /* struct sb_verb_plan[SB_VERBS] */
	uint64_t concurrency, retries;
	uint64_t op_limit, byte_limit;		   /* 0 for none */
	uint64_t part_size, range_size, page_size; /* 0 for whole objects */
	uint64_t batch;	  /* keys that one request deletes; 0 for plain deletes */
	uint64_t largest; /* of the objects */

	/* Generated objects are numbered. Reads go to one set of them, and changes to another. */
	uint64_t objects;
	struct sb_bytes sizes; /* uint64_t each; object i has sizes[i % count] */
	struct sb_bytes bands; /* uint64_t each, ascending: the least size of each band */
	struct sb_bytes read_prefix, write_prefix;
	uint64_t prefixes; /* if over 1, object i is in directory i % prefixes below those */
	uint64_t read_salt, write_salt;
	struct sb_bytes versions; /* uint32_t each, 0 if absent; empty when all are at version 1 */
	uint64_t listed;	  /* how many keys a listing must give, or 0 if any number */
	uint64_t shuffled, verify;
	uint64_t tracked;   /* each thread owns some of the written set, and knows their state */
	uint64_t prefilled; /* the written set starts at version 1 */
	/* If set, a put takes a further key rather than one that was put less than this long ago.
	 */
	uint64_t overwrite_interval;

	/* Or objects are named: a key, a detail (ETag, content type or version) and a path. */
	struct sb_bytes names, name_offsets; /* the offsets are uint64_t */
	uint64_t files;

	/* An untimed job looks, lists or deletes for Python, which gets each reply to judge. */
	uint64_t untimed;
	uint64_t listing; /* enum sb_listing */
	uint64_t first_page_only;
	/* If set, its requests have this method and body, and each name's detail as `parameter`. */
	struct sb_bytes method, parameter, body;
	struct sb_bytes query; /* further names and values for them */
	/* Its requests race others: they connect before the start, and libcurl never resends one.
	 */
	uint64_t races;

	/* Not from the plan. */
	struct sb_external queue;
	bool opened;
	struct sb_text renewed; /* the credentials now, under the run's lock */
	struct sb_text secrets; /* those and the earlier ones, for sb_redact(); under it too */
	struct sb_trust trust;
	atomic_uint renewals;
	char apart[128];	     /* keeps the counters off the cache lines that are only read */
	_Atomic uint64_t last_reply; /* about when any thread last had one */
	_Atomic uint64_t ops_taken, bytes_taken, extra_keys, cursors[SB_VERBS];
};

static inline const struct sb_verb_plan *sb_verb_plan(const struct sb_s3_job *job,
						      enum sb_verb verb)
{
	return (const struct sb_verb_plan *)job->verbs.data + verb;
}

struct sb_run;
const char *sb_s3_check(const struct sb_run *run);

/* A thread's part of `total`. */
static inline uint64_t sb_share(uint64_t total, uint64_t threads, uint64_t thread)
{
	return total / threads + (thread < total % threads);
}

#endif
