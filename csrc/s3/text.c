#include "s3/text.h"

#include <stdlib.h>

bool sb_text_grow(struct sb_text *text, size_t more)
{
	struct sb_text grown = *text;

	grown.capacity = 2 * (text->size + more) + 64;
	grown.data = malloc(grown.capacity);
	if (!grown.data) {
		text->failed = true;
		return false;
	}
	if (text->data)
		memcpy(grown.data, text->data, text->size);
	sb_text_free(text);
	*text = grown;
	return true;
}

void sb_text_free(struct sb_text *text)
{
	if (text->data)
		explicit_bzero(text->data, text->capacity);
	free(text->data);
	*text = (struct sb_text){ 0 };
}

void sb_text_add_number(struct sb_text *text, uint64_t number, unsigned least_digits)
{
	char digits[20];
	unsigned count = 0;

	do {
		digits[sizeof(digits) - ++count] = (char)('0' + number % 10);
		number /= 10;
	} while (count < sizeof(digits) && (number || count < least_digits));
	sb_text_add_bytes(text, digits + sizeof(digits) - count, count);
}

static bool is_unreserved(unsigned char c)
{
	return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') ||
	       c == '-' || c == '.' || c == '_' || c == '~';
}

void sb_text_add_encoded(struct sb_text *text, const char *raw, bool is_path)
{
	static const char hex[] = "0123456789ABCDEF";
	size_t most = 3 * strlen(raw);
	char *out;

	if (text->size + most >= text->capacity && !sb_text_grow(text, most))
		return;
	out = text->data + text->size;
	for (const unsigned char *c = (const unsigned char *)raw; *c; c++) {
		if (is_unreserved(*c) || (is_path && *c == '/')) {
			*out++ = (char)*c;
		} else {
			*out++ = '%';
			*out++ = hex[*c >> 4];
			*out++ = hex[*c & 15];
		}
	}
	*out = '\0';
	text->size = out - text->data;
}

void sb_text_add_escaped(struct sb_text *text, const char *raw)
{
	for (; *raw; raw++) {
		if (strchr("&<>\r\n", *raw)) {
			sb_text_add(text, "&#");
			sb_text_add_number(text, (unsigned char)*raw, 1);
			sb_text_add(text, ";");
		} else {
			sb_text_add_bytes(text, raw, 1);
		}
	}
}
