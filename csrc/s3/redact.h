/*
 * Keeps credentials out of the text that a server sends back. Only letters and digits are
 * compared, so an echo is found however it was encoded, wrapped or cut short.
 */
#ifndef SB_S3_REDACT_H
#define SB_S3_REDACT_H

#include "s3/text.h"

#define SB_REDACT_SIZE 2048

/* Adds to a list of secrets. Past 256 KiB, the oldest are forgotten. */
void sb_secrets_add(struct sb_text *secrets, const char *secret);
/* Of strings that lie end to end. There is a NUL at `list[size]`. */
void sb_secrets_add_all(struct sb_text *secrets, const char *list, size_t size);

/*
 * Replaces each piece of a secret, and anything that looks like a signature, with "[redacted]".
 * `capacity` is at most SB_REDACT_SIZE.
 */
void sb_redact(char *text, size_t capacity, const struct sb_text *secrets);

#endif
