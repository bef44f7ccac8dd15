/* SPDX-License-Identifier: BSD-2-Clause */
/* doctor's verdict on the environment variables. */
#include <stdlib.h>

#include "dapl/util/settings.h"
#include "tools/dattool/env.h"
#include "tools/dattool/findings.h"
#include "tools/dattool/output.h"
#include "tools/dattool/probe.h"

/* A job that counts on one of these and does not get it runs in the wrong partition or lane. */
static const struct {
	enum dapl_setting_id id;
	const char *attribute; /* in which a verbs provider says why it has not applied it */
} path_settings[] = {
	{ DAPL_SET_IB_PKEY, "DAPL_PKEY_NOT_APPLIED" },
	{ DAPL_SET_IB_SL, "DAPL_SL_NOT_APPLIED" },
};

static void check_applied(json_t *findings, const json_t *ia, const struct dapl_setting *setting,
			  const char *attribute)
{
	const json_t *attributes = json_object_get(json_object_get(ia, "details"), "extensions");
	const char *text = getenv(setting->name);
	const char *reason = needs_rdma_device(ia) ? text_of(attributes, attribute)
						   : "it applies only to RDMA devices";
	uint32_t value = 0;

	if (!text || !dapl_setting_parse(setting, text, &value) || !value || !*reason)
		return;
	add_finding(
		findings, "settings", SEVERITY_WARNING,
		text_format("%s=%s is not applied on %s: %s", setting->name, text,
			    text_of(ia, "name"), reason),
		json_string(
			"Open an IA of the socket CM or the UD CM, on a port that has this partition or level; or unset it."));
}

void check_settings(json_t *findings, const json_t *ia)
{
	json_t *environment = survey_environment();
	size_t before = json_array_size(findings), index;
	const json_t *problem;

	json_array_foreach (json_object_get(environment, "problems"), index, problem)
		add_finding(findings, "settings",
			    flag_of(problem, "harmless") ? SEVERITY_NOTE : SEVERITY_WARNING,
			    text_value(text_of(problem, "cause")),
			    text_value(text_of(problem, "remedy")));
	for (size_t i = 0; ia && i < COUNT_OF(path_settings); i++)
		check_applied(findings, ia, &dapl_setting_table[path_settings[i].id],
			      path_settings[i].attribute);
	if (json_array_size(findings) == before)
		add_finding(findings, "settings", SEVERITY_OK,
			    json_string("no variable is misspelt or out of range"), NULL);
	json_decref(environment);
}
