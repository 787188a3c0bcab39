#include "s3/reply.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

struct span {
	const char *at, *end;
};

void sb_reply_reset(struct sb_reply *reply)
{
	memset(reply, 0, offsetof(struct sb_reply, token));
	reply->token[0] = reply->marker[0] = '\0';
	reply->length = reply->range_start = reply->range_total = SB_UNKNOWN;
}

static bool is_blank(char c)
{
	return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

/* If the span starts with `prefix`, in any case, moves past that and the blanks after it. */
static bool skip(struct span *span, const char *prefix)
{
	size_t size = strlen(prefix);

	if ((size_t)(span->end - span->at) < size || strncasecmp(span->at, prefix, size) != 0)
		return false;
	for (span->at += size; span->at < span->end && is_blank(*span->at);)
		span->at++;
	return true;
}

static uint64_t take_number(struct span *span)
{
	const char *first = span->at;
	uint64_t number = 0;

	for (; span->at < span->end && *span->at >= '0' && *span->at <= '9'; span->at++) {
		if (span->at - first == 19)
			return SB_UNKNOWN;
		number = number * 10 + (uint64_t)(*span->at - '0');
	}
	return span->at > first ? number : SB_UNKNOWN;
}

static void read_status(struct sb_reply *reply, struct span span)
{
	uint64_t status;

	sb_reply_reset(reply);
	while (span.at < span.end && !skip(&span, " "))
		span.at++;
	status = take_number(&span);
	reply->status = status <= 999 ? (unsigned)status : 0;
}

static void read_range(struct sb_reply *reply, struct span span)
{
	skip(&span, "bytes");
	reply->range_start = take_number(&span);
	if (skip(&span, "-") && take_number(&span) != SB_UNKNOWN && skip(&span, "/"))
		reply->range_total = take_number(&span);
}

/* Leaves the string empty if the value is too long or unprintable. */
static void read_word(char *word, size_t capacity, struct span span)
{
	size_t size;

	while (span.end > span.at && is_blank(span.end[-1]))
		span.end--;
	size = (size_t)(span.end - span.at);
	for (const char *c = span.at; c < span.end; c++)
		if (*c < ' ' || *c > '~')
			size = 0;
	if (size >= capacity)
		size = 0;
	memcpy(word, span.at, size);
	word[size] = '\0';
}

static void read_checksum(struct sb_reply *reply, struct span span)
{
	for (enum sb_algorithm algorithm = SB_CRC32; algorithm < SB_MD5; algorithm++) {
		struct span rest = span;

		if (skip(&rest, sb_algorithms[algorithm].header) && skip(&rest, ":")) {
			read_word(reply->checksum, sizeof(reply->checksum), rest);
			reply->algorithm = algorithm;
		}
	}
	if (skip(&span, "x-amz-checksum-type:"))
		read_word(reply->checksum_type, sizeof(reply->checksum_type), span);
}

enum sb_algorithm sb_reply_object_checksum(const struct sb_reply *reply)
{
	/* Garage marks a checksum of parts in no way. Only the ETag says that there were parts. */
	bool may_be_composite = reply->algorithm != SB_CRC64NVME && strchr(reply->etag, '-');

	if (reply->checksum_type[0])
		may_be_composite = strcmp(reply->checksum_type, "FULL_OBJECT") != 0;
	if (may_be_composite || !reply->checksum[0] || strchr(reply->checksum, '-'))
		return SB_NO_CHECKSUM;
	return reply->algorithm;
}

void sb_reply_read_header(struct sb_reply *reply, const char *line, size_t size)
{
	struct span span = { line, line + size };

	switch (size ? *line | 0x20 : 0) {
	case 'h':
		if (skip(&span, "HTTP/"))
			read_status(reply, span);
		break;
	case 'c':
		if (skip(&span, "content-length:"))
			reply->length = take_number(&span);
		else if (skip(&span, "content-range:"))
			read_range(reply, span);
		else if (skip(&span, "content-encoding:"))
			reply->is_encoded = !skip(&span, "identity");
		break;
	case 'e':
		if (skip(&span, "etag:"))
			read_word(reply->etag, sizeof(reply->etag), span);
		break;
	case 'x':
		if (skip(&span, "x-goog-stored-content-encoding:"))
			reply->is_stored_gzip = skip(&span, "gzip");
		else if (size > strlen("x-amz-c") && (line[strlen("x-amz-")] | 0x20) == 'c')
			read_checksum(reply, span);
	}
}

/* Appends to a string if there is room, and says whether there was. */
static bool push(char *string, size_t capacity, size_t *size, char c)
{
	if (*size + 1 >= capacity)
		return false;
	string[(*size)++] = c;
	string[*size] = '\0';
	return true;
}

static void keep_in_token(struct sb_reply *reply, char c)
{
	reply->has_key_marker = reply->field == SB_XML_KEY_MARKER;
	reply->broken |= !c || !push(reply->token, sizeof(reply->token), &reply->field_size, c);
}

/* A code or a message is only shown, so it may be cut short, and is kept to one line. */
static void keep(struct sb_reply *reply, char c)
{
	size_t *size = &reply->field_size;
	char shown = (unsigned char)c < ' ' || c == 0x7f ? ' ' : c;

	if (reply->field == SB_XML_CODE)
		push(reply->code, sizeof(reply->code), size, shown);
	else if (reply->field == SB_XML_MESSAGE)
		push(reply->message, sizeof(reply->message), size, shown);
	else if (reply->field == SB_XML_TRUNCATED && !is_blank(c))
		push(reply->truncated, sizeof(reply->truncated), size, shown);
	else if (reply->field == SB_XML_ENCODING)
		push(reply->encoding, sizeof(reply->encoding), size, shown);
	else if (reply->field == SB_XML_MARKER)
		reply->broken |= !c || !push(reply->marker, sizeof(reply->marker), size, c);
	else if (reply->field == SB_XML_TOKEN || reply->field == SB_XML_KEY_MARKER)
		keep_in_token(reply, c);
}

static unsigned long entity_value(const char *name)
{
	static const char *const names[] = { "amp", "lt", "gt", "quot", "apos" };

	for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++)
		if (strcmp(name, names[i]) == 0)
			return (unsigned char)"&<>\"'"[i];
	if (name[0] != '#')
		return 0;
	return name[1] == 'x' ? strtoul(name + 2, NULL, 16) : strtoul(name + 1, NULL, 10);
}

static void keep_utf8(struct sb_reply *reply, unsigned long point)
{
	static const unsigned char leads[] = { 0x00, 0xc0, 0xe0, 0xf0 };
	int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);

	if (point > 0x10ffff) {
		keep(reply, '\0');
		return;
	}
	keep(reply, (char)(leads[more] | point >> 6 * more));
	while (more--)
		keep(reply, (char)(0x80 | (point >> 6 * more & 0x3f)));
}

static void read_text(struct sb_reply *reply, char c)
{
	if (reply->in_entity && c == ';') {
		reply->in_entity = false;
		keep_utf8(reply, entity_value(reply->entity));
	} else if (reply->in_entity) {
		push(reply->entity, sizeof(reply->entity), &reply->entity_size, c);
	} else if (c == '&') {
		reply->in_entity = true;
		reply->entity[reply->entity_size = 0] = '\0';
	} else {
		keep(reply, c);
	}
}

static enum sb_xml_field field_named(const char *name)
{
	static const struct {
		const char *name;
		enum sb_xml_field field;
	} fields[] = {
		{ "Code", SB_XML_CODE },
		{ "Message", SB_XML_MESSAGE },
		{ "UploadId", SB_XML_TOKEN },
		{ "NextContinuationToken", SB_XML_TOKEN },
		{ "NextKeyMarker", SB_XML_KEY_MARKER },
		{ "NextVersionIdMarker", SB_XML_MARKER },
		{ "NextUploadIdMarker", SB_XML_MARKER },
		/* Google Cloud Storage's names for the two markers of a listing of versions. */
		{ "NextMarker", SB_XML_KEY_MARKER },
		{ "NextGenerationMarker", SB_XML_MARKER },
		{ "EncodingType", SB_XML_ENCODING },
		{ "IsTruncated", SB_XML_TRUNCATED },
	};

	for (size_t i = 0; i < sizeof(fields) / sizeof(*fields); i++)
		if (strcmp(name, fields[i].name) == 0)
			return fields[i].field;
	return SB_XML_NONE;
}

static bool is_entry(const char *name)
{
	return strcmp(name, "Contents") == 0 || strcmp(name, "Version") == 0 ||
	       strcmp(name, "DeleteMarker") == 0 || strcmp(name, "Upload") == 0 ||
	       strcmp(name, "Deleted") == 0;
}

static void decode_url(char *text)
{
	char *out = text;

	for (; *text; text++) {
		if (*text == '%' && isxdigit((unsigned char)text[1]) &&
		    isxdigit((unsigned char)text[2])) {
			*out++ = (char)strtoul((char[]){ text[1], text[2], '\0' }, NULL, 16);
			text += 2;
		} else {
			*out++ = *text == '+' ? ' ' : *text;
		}
	}
	*out = '\0';
}

static void open_element(struct sb_reply *reply)
{
	const char *colon = strchr(reply->tag, ':'), *name = colon ? colon + 1 : reply->tag;

	if (reply->depth == 0) {
		reply->broken |= reply->closed;
		memcpy(reply->root, name, strlen(name) + 1);
	} else if (reply->depth == 1) {
		reply->field = is_entry(name) ? SB_XML_NONE : field_named(name);
		reply->keys += is_entry(name);
		if (reply->field == SB_XML_KEY_MARKER && reply->token[0])
			reply->field = SB_XML_NONE; /* a continuation token comes before a marker */
		reply->in_key_error = strcmp(name, "Error") == 0;
		reply->field_size = 0;
	} else if (reply->depth == 2 && reply->in_key_error && strcmp(name, "Code") == 0) {
		reply->field = SB_XML_CODE;
		reply->field_size = 0;
	}
	reply->depth++;
}

static void count_key_error(struct sb_reply *reply)
{
	struct sb_key_error *error = reply->key_errors;
	const struct sb_key_error *end = error + reply->key_error_count;

	while (error < end && strcmp(error->code, reply->code) != 0)
		error++;
	if (error == reply->key_errors + SB_KEY_ERRORS) {
		memcpy((--error)->code, "Other", sizeof("Other"));
	} else if (error == end) {
		memcpy(error->code, reply->code, sizeof(error->code));
		error->count = 0;
		reply->key_error_count++;
	}
	error->count++;
	reply->code[0] = '\0';
}

static void close_element(struct sb_reply *reply)
{
	reply->field = SB_XML_NONE;
	if (reply->depth == 0) {
		reply->broken = true;
	} else if (--reply->depth == 0) {
		reply->closed = true;
		if (reply->has_key_marker && strcmp(reply->encoding, "url") == 0)
			decode_url(reply->token);
	} else if (reply->depth == 1 && reply->in_key_error) {
		count_key_error(reply);
	}
}

static void read_tag(struct sb_reply *reply, char c)
{
	char first = reply->tag[0];

	if (c != '>') {
		reply->in_name &= !is_blank(c) && !(c == '/' && first);
		if (reply->in_name)
			push(reply->tag, sizeof(reply->tag), &reply->tag_size, c);
		reply->last = c;
		return;
	}
	reply->in_tag = false;
	if (first == '?' || first == '!')
		return;
	if (first != '/')
		open_element(reply);
	if (first == '/' || reply->last == '/')
		close_element(reply);
}

void sb_reply_read_xml(struct sb_reply *reply, const char *data, size_t size)
{
	for (const char *end = data + size; data < end; data++) {
		if (reply->in_tag) {
			read_tag(reply, *data);
		} else if (*data == '<') {
			reply->in_tag = reply->in_name = true;
			reply->in_entity = false;
			reply->tag[reply->tag_size = 0] = reply->last = '\0';
		} else if (reply->field != SB_XML_NONE) {
			read_text(reply, *data);
		}
	}
}

bool sb_reply_is(const struct sb_reply *reply, const char *root)
{
	return reply->closed && !reply->broken && strcmp(reply->root, root) == 0;
}
