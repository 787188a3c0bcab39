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
 * Each changes `text` in place, putting "[redacted]" for what it finds. `capacity` is at most
 * SB_REDACT_SIZE. Both find the pieces of secrets. In a message, any run of hex digits may be a
 * piece of a signature. A key, an ETag or an upload's id may have as many as a SHA-1 has.
 */
void sb_redact(char *text, size_t capacity, const struct sb_text *secrets);
void sb_redact_name(char *text, size_t capacity, const struct sb_text *secrets);

#endif
