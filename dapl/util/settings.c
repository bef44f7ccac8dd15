/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads the settings from the environment. */
#include "dapl/util/settings.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "dapl/util/log.h"

const struct dapl_setting dapl_setting_table[DAPL_SETTING_COUNT] = {
/* clang-format off */
#define DAT_ROW(name, ...) { "DAT_" #name, __VA_ARGS__ },
#define DAPL_ROW(name, ...) { "DAPL_" #name, __VA_ARGS__ },
	DAT_SETTINGS(DAT_ROW)
	DAPL_SETTINGS(DAPL_ROW)
#undef DAT_ROW
#undef DAPL_ROW
	/* clang-format on */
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

uint32_t dapl_setting_read(enum dapl_setting_id id)
{
	const struct dapl_setting *setting = &dapl_setting_table[id];
	const char *text = getenv(setting->name);
	uint32_t value = setting->preset;

	if (text && *text && !dapl_setting_parse(setting, text, &value))
		dapl_log(DAPL_LOG_WARN, "%s=\"%.64s\" is not a number from %u to %u; using %u",
			 setting->name, text, setting->least, setting->most, setting->preset);
	return value;
}

const char *dapl_settings_conflict(const uint32_t values[DAPL_SETTING_COUNT])
{
	if (values[DAPL_SET_PORT_MAX] && values[DAPL_SET_PORT_MIN] > values[DAPL_SET_PORT_MAX])
		return "DAPL_PORT_MIN is above DAPL_PORT_MAX, so dat_psp_create_any will find no port";
	return NULL;
}

static atomic_bool avoids_optional_syscalls;

bool dapl_optional_syscalls_allowed(void)
{
	return !avoids_optional_syscalls;
}

void dapl_settings_read(uint32_t values[DAPL_SETTING_COUNT])
{
	const char *conflict;

	/* The registry's rows come first. It has reported any that are bad. */
	for (int id = 0; id < DAPL_SETTING_COUNT; id++)
		values[id] = id < DAPL_SET_DBG_TYPE ? dapl_setting_table[id].preset
						    : dapl_setting_read(id);
	dapl_log_configure(values[DAPL_SET_DBG_TYPE] | values[DAPL_SET_DBG_LEVEL],
			   values[DAPL_SET_DBG_DEST]);
	avoids_optional_syscalls = !values[DAPL_SET_OPTIONAL_SYSCALLS];
	if (avoids_optional_syscalls)
		values[DAPL_SET_SOFT_DIRECT] = 0;
	conflict = dapl_settings_conflict(values);
	if (conflict)
		dapl_log(DAPL_LOG_WARN, "%s", conflict);
}
