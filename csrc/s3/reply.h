/*
 * Reads what a server sends: the few headers and XML elements that the engine needs. It takes any
 * bytes, cut anywhere, in constant memory, and allocates nothing.
 */
#ifndef SB_S3_REPLY_H
#define SB_S3_REPLY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "s3/checksum.h"

#define SB_CODE_SIZE 48
#define SB_KEY_ERRORS 8
#define SB_ETAG_SIZE 128
#define SB_TOKEN_SIZE 4096
#define SB_MARKER_SIZE 1056
#define SB_UNKNOWN UINT64_MAX

enum sb_xml_field {
	SB_XML_NONE,
	SB_XML_CODE,
	SB_XML_MESSAGE,
	SB_XML_TOKEN,
	SB_XML_KEY_MARKER,
	SB_XML_MARKER,
	SB_XML_ENCODING,
	SB_XML_TRUNCATED
};

/* The keys of a batch delete that failed with one code. */
struct sb_key_error {
	char code[SB_CODE_SIZE];
	uint64_t count;
};

/* Every string always ends in a NUL. */
struct sb_reply {
	unsigned status;
	uint64_t length, range_start, range_total; /* or SB_UNKNOWN */
	char etag[SB_ETAG_SIZE];		   /* empty if absent, too long or unprintable */
	bool is_encoded;			   /* it has a Content-Encoding */
	bool is_stored_gzip;			   /* as Google Cloud Storage says of an object */

	enum sb_algorithm algorithm; /* of `checksum`, or none */
	char checksum[SB_CHECKSUM_SIZE], checksum_type[16];

	char root[48], code[SB_CODE_SIZE], message[256], truncated[8], encoding[8];
	uint64_t keys; /* of a listing, or that a batch deleted */
	unsigned key_error_count;
	bool has_key_marker; /* as its token, which `encoding` applies to */
	bool closed;	     /* the root element has ended */
	bool broken;	     /* it is not XML, or the token did not fit */

	/* The scanner's place. */
	enum sb_xml_field field;
	bool in_tag, in_name, in_entity, in_key_error;
	char tag[48], entity[12], last;
	size_t tag_size, entity_size, field_size;
	uint64_t depth;

	char token[SB_TOKEN_SIZE];   /* an upload's id, or where a listing goes on */
	char marker[SB_MARKER_SIZE]; /* and from which version or upload of that key */
	struct sb_key_error key_errors[SB_KEY_ERRORS]; /* the last takes all further codes */
};

void sb_reply_reset(struct sb_reply *reply);

/* One line of the head. A status line starts the reply anew, as after a 100 Continue. */
void sb_reply_read_header(struct sb_reply *reply, const char *line, size_t size);

void sb_reply_read_xml(struct sb_reply *reply, const char *data, size_t size);

/* The kind of `checksum` if that is one of the object's bytes, and not of its parts' checksums. */
enum sb_algorithm sb_reply_object_checksum(const struct sb_reply *reply);

/* Was the body one whole document with this root? */
bool sb_reply_is(const struct sb_reply *reply, const char *root);

#endif
