/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads the settings from the environment. */
#include "dapl/util/settings.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "dapl/util/log.h"

const struct dapl_setting dapl_setting_table[DAPL_SETTING_COUNT] = {
#define TABLE_ROW(name, preset, least, most, help) { "DAPL_" #name, preset, least, most, help },
	DAPL_SETTINGS(TABLE_ROW)
#undef TABLE_ROW
};

bool dapl_setting_parse(const struct dapl_setting *setting, const char *text, uint32_t *value)
{
	long long number;
	char *end;

	errno = 0;
	number = strtoll(text, &end, 0);
	if (errno || end == text)
		return false;
	while (isspace((unsigned char)*end))
		end++;
	if (*end || number < setting->least || number > setting->most)
		return false;
	*value = (uint32_t)number;
	return true;
}

void dapl_settings_read(uint32_t values[DAPL_SETTING_COUNT])
{
	for (int id = 0; id < DAPL_SETTING_COUNT; id++) {
		const struct dapl_setting *setting = &dapl_setting_table[id];
		const char *text = getenv(setting->name);

		values[id] = setting->preset;
		if (text && *text && !dapl_setting_parse(setting, text, &values[id]))
			dapl_log(DAPL_LOG_WARN,
				 "%s=\"%.64s\" is not a number from %u to %u; using %u",
				 setting->name, text, setting->least, setting->most,
				 setting->preset);
	}
	dapl_log_configure(values[DAPL_SET_DBG_TYPE] | values[DAPL_SET_DBG_LEVEL],
			   values[DAPL_SET_DBG_DEST]);
}
