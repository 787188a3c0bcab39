/*
 * AWS Signature Version 4 as S3 takes it: the path is encoded once and never normalised.
 * The day's key is kept as two half-finished hashes, so a signature allocates nothing.
 */
#ifndef SB_S3_SIGV4_H
#define SB_S3_SIGV4_H

/* The EVP calls that replace SHA256_Init() look the algorithm up and allocate on every use. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>
#include <time.h>

#include "s3/text.h"

#define SB_MAX_PAIRS 32
#define SB_HASH_HEX_SIZE (2 * SHA256_DIGEST_LENGTH + 1)

struct sb_pair {
	const char *name, *value;
};

struct sb_pairs {
	unsigned count;
	struct sb_pair items[SB_MAX_PAIRS];
};

/* Nothing here is encoded yet. Headers have lower-case names; every one of them is signed. */
struct sb_message {
	const char *method, *path, *payload_hash;
	struct sb_pairs query, headers;
};

struct sb_hmac {
	SHA256_CTX inner, outer;
};

struct sb_signer {
	const char *region, *service;
	struct sb_text key_id, secret;
	time_t time;
	char stamp[sizeof("20150830T123600Z")]; /* the value of x-amz-date */
	struct sb_text scope;			/* empty while there is no key for the day */
	struct sb_hmac key;
	struct sb_text canonical, names, query;
};

/* Start from zeros with `region` and `service`, then set the credentials and the time. */
void sb_signer_set_credentials(struct sb_signer *signer, const char *key_id, const char *secret);
void sb_signer_set_time(struct sb_signer *signer, time_t time);
void sb_signer_free(struct sb_signer *signer);

/*
 * Appends the request target, the very string that was signed, and the Authorization header's
 * value. Sorts the message's pairs. False if memory ran out.
 */
bool sb_sign(struct sb_signer *signer, struct sb_message *message, struct sb_text *target,
	     struct sb_text *authorization);

/* Appends the request target alone, for a request that is not signed. False if memory ran out. */
bool sb_write_target(struct sb_signer *signer, const struct sb_message *message,
		     struct sb_text *target);

void sb_hash_finish_hex(SHA256_CTX *hash, char hex[SB_HASH_HEX_SIZE]);

static inline void sb_pairs_add(struct sb_pairs *pairs, const char *name, const char *value)
{
	pairs->items[pairs->count++] = (struct sb_pair){ name, value };
}

#endif
