/* SPDX-License-Identifier: BSD-2-Clause */
/* The FI_DAT_* variables: one table for the provider and for dattool env. */
#ifndef DATFI_SETTINGS_H
#define DATFI_SETTINGS_H

#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DATFI_IA_HELP "The DAT interface adapter of the libfabric provider. The default is auto."

enum datfi_setting_id {
	DATFI_SET_EAGER_LIMIT,
	DATFI_SET_COPY_LIMIT,
	DATFI_SET_UNEXPECTED_LIMIT,
	DATFI_SET_EARLY_SENDS,
	DATFI_SETTING_COUNT
};

struct datfi_setting {
	const char *name; /* after "FI_DAT_" */
	bool is_switch;	  /* otherwise it is a size */
	size_t preset;
	const char *help;
};

static const struct datfi_setting datfi_setting_table[DATFI_SETTING_COUNT] = {
	[DATFI_SET_EAGER_LIMIT] = { "EAGER_LIMIT", false, 0,
				    "The longest message that is sent before it has a receive. "
				    "0 chooses by link." },
	[DATFI_SET_COPY_LIMIT] = { "COPY_LIMIT", false, 0,
				   "The longest message that is copied through packets to save "
				   "registering it. 0 chooses by adapter." },
	[DATFI_SET_UNEXPECTED_LIMIT] = { "UNEXPECTED_LIMIT", false, 64 << 20,
					 "The bytes of unexpected messages that an endpoint keeps "
					 "before its peers have to keep theirs." },
	[DATFI_SET_EARLY_SENDS] = { "EARLY_SENDS", true, 0,
				    "Complete a send when its buffer is free, even if transmit or "
				    "delivery completion was asked for." },
};

/* libfabric's own reading of a size would take "64M" for 64, and a mistake for 0. */
static inline bool datfi_parse_size(const char *text, size_t *size)
{
	static const char units[] = "KMG";
	char *end;
	unsigned long long number = strtoull(text, &end, 10);
	const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
	unsigned int shift = unit ? 10 * (unsigned int)(unit - units + 1) : 0;

	if (unit)
		end += strcasecmp(end + 1, "iB") ? 1 : 3;
	if (!isdigit((unsigned char)*text) || (*end && strcasecmp(end, "B") != 0) ||
	    number > SIZE_MAX / 2 >> shift)
		return false;
	*size = (size_t)number << shift;
	return true;
}

static inline bool datfi_parse_switch(const char *text, size_t *value)
{
	static const char *const words[] = { "0", "1", "no", "yes", "off", "on", "false", "true" };

	for (size_t i = 0; i < sizeof(words) / sizeof(words[0]); i++) {
		if (!strcasecmp(text, words[i])) {
			*value = i % 2;
			return true;
		}
	}
	return false;
}

/* Leaves the value alone if the text is not valid. */
static inline bool datfi_setting_parse(const struct datfi_setting *setting, const char *text,
				       size_t *value)
{
	return setting->is_switch ? datfi_parse_switch(text, value) : datfi_parse_size(text, value);
}

static inline const char *datfi_setting_form(const struct datfi_setting *setting)
{
	return setting->is_switch ? "0 or 1" : "a size such as 4096, 4K or 64M";
}

#endif
