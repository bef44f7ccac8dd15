/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The variables that put an MPI job on DAT. Each MPI library ignores those of the others.
 *
 * Ranks of one host keep the MPI's own shared memory, and DAT carries what leaves the host. Where
 * an MPI has several ways to use libfabric, these choose one that gives correct programs their
 * right result. docs/mpi.md says what is wrong with the others.
 */
#include "tools/dattool/mpi.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "dapl/util/cluster_key.h"
#include "tools/dattool/fabric.h"
#include "tools/dattool/output.h"
#include "tools/lib/adapter.h"

#define MCA "OMPI_MCA_"
#define PMIX_LIST "PMIX_MCA_pmdl_ompi_include_envars"
#define PROVIDER_CHOICE "FI_PROVIDER=" FABRIC_PROVIDER_NAME
#define AGENT_START "env " PROVIDER_CHOICE " "
#define PLAIN_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-+=.,:/@%"

/* A site's value for one of these would abort the job, as libfabric offers only our provider. */
static const char *const provider_choices[] = {
	"FI_PROVIDER",
	"I_MPI_OFI_PROVIDER",
	"MPIR_CVAR_OFI_USE_PROVIDER",
	MCA "opal_common_ofi_provider_include",
	MCA "btl_ofi_provider_include",
	MCA "mtl_ofi_provider_include",
};

/* The user's own value for any of these is kept. */
static const struct setting {
	const char *name, *value;
	/* If there are any, a value must allow one of them for the job to stay on DAT. */
	const char *on_dat[2];
} settings[] = {
	/* With no name, the provider would open every IA in order to list it. */
	{ "FI_DAT_IA", DEFAULT_IA_NAME, { NULL } },
	/* Open MPI's BTL asks for delivery for the sake of its RMA. Its sends do not need it. */
	{ "FI_DAT_EARLY_SENDS", "1", { NULL } },

	/* Open MPI 4.1 and 5.0. vader is its shared memory. */
	{ MCA "pml", "ob1", { "ob1", "cm" } },
	{ MCA "btl", "self,vader,ofi", { "ofi" } },
	{ MCA "osc", "^ucx", { "rdma", "pt2pt" } },
	/* This one also overrides a choice in a file of parameters. */
	{ MCA "opal_common_ofi_provider_include", FABRIC_PROVIDER_NAME, { NULL } },
	/* If the user's pml leaves a choice, ob1 wins. If it is cm, that runs on DAT too. */
	{ MCA "pml_ob1_priority", "100", { NULL } },
	{ MCA "mtl", "ofi", { NULL } },

	{ "MPIR_CVAR_CH4_NETMOD", "ofi", { "ofi" } },
	/* Short accumulates would go to libfabric and long ones not, with nothing to order the two.
	 */
	{ "MPIR_CVAR_CH4_OFI_ENABLE_ATOMICS", "0", { NULL } },

	{ "I_MPI_FABRICS", "shm:ofi", { "ofi", "dapl" } },
};

/* With RMA in libfabric, Intel MPI gives a dynamic window the size -1. MPICH reads this too. */
static const struct setting intel_windows = { "MPIR_CVAR_CH4_OFI_ENABLE_RMA", "0", { NULL } };

/*
 * Open MPI 4's osc pt2pt answers a compare-and-swap with a blocking send from within its receive
 * handler. Its own BTLs finish that send in the call, and it deadlocks if it has to wait.
 */
static const struct setting replies_without_waiting[] = {
	/* The BTL then takes each send's completion before it returns. */
	{ MCA "btl_ofi_progress_threshold", "0", { NULL } },
	/* If it must poll after all, no second request enters the handler meanwhile. */
	{ MCA "osc_pt2pt_receive_count", "1", { NULL } },
};

/* Open MPI between hosts. In mode 2 its BTL has RMA, which also carries long messages. */
static const struct setting windows_by_messages[] = {
	{ MCA "btl_ofi_mode", "2", { "1", "2" } },
	/* Version 4.1 then takes osc pt2pt. Version 5 has no other than rdma. */
	{ MCA "osc_rdma_priority", "1", { NULL } },
};

/*
 * Open MPI 4 on one host. With no RMA in the BTL, it chooses for each window as it does without us,
 * so that threaded programs get theirs. Between hosts this is correct too, but slower. Version 5
 * would abort on a window that needs the BTL.
 */
static const struct setting windows_in_memory[] = {
	{ MCA "btl_ofi_mode", "1", { "1", "2" } },
};

/* For a user who has ruled out osc pt2pt. */
static const struct setting windows_by_rdma[] = {
	{ MCA "btl_ofi_mode", "2", { "1", "2" } },
	{ MCA "osc_rdma_btls", "ofi", { NULL } },
	/* Otherwise it aborts on an accumulate that is neither a sum nor a replacement. */
	{ MCA "osc_rdma_acc_use_amo", "0", { NULL } },
};

/* The variables that the provider and the library read. */
static const char *const forwarded_prefixes[] = { "FI_", "DAT_", "DAPL_" };

static bool put_variable(json_t *set, const char *name, const char *value)
{
	put(set, name, json_true());
	return set_variable(name, value);
}

static bool put_in_front(json_t *set, const char *name, const char *item, char separator)
{
	put(set, name, json_true());
	return prepend_to_variable(name, item, separator);
}

static bool is_option(const char *word, const char *name)
{
	return word[0] == '-' && !strcmp(word + 1 + (word[1] == '-'), name);
}

static bool has_option(char *const command[], const char *name)
{
	for (char *const *word = command; *word; word++)
		if (is_option(*word, name))
			return true;
	return false;
}

/* What follows "--mca NAME" among the launcher's options, or NULL. */
static const char *mca_option(char *const command[], const char *name)
{
	for (char *const *word = command; word[0] && word[1] && word[2]; word++)
		if ((is_option(*word, "mca") || is_option(*word, "gmca")) && !strcmp(word[1], name))
			return word[2];
	return NULL;
}

/* NULL if the user has given none. */
static const char *users_value(char *const command[], const char *name)
{
	const char *option =
		strncmp(name, MCA, strlen(MCA)) ? NULL : mca_option(command, name + strlen(MCA));

	return option ? option : getenv(name);
}

/* A list names what to use, or after a '^' what not to use. An empty one allows everything. */
static bool allows(const char *list, const char *item)
{
	bool excludes = !*list || *list == '^';

	while (*(list += strspn(list, "^,: "))) {
		size_t length = strcspn(list, ",: ");

		if (length == strlen(item) && !strncasecmp(list, item, length))
			return !excludes;
		list += length;
	}
	return excludes;
}

static bool stays_on_dat(const struct setting *setting, const char *value)
{
	for (size_t i = 0; i < COUNT_OF(setting->on_dat) && setting->on_dat[i]; i++)
		if (allows(value, setting->on_dat[i]))
			return true;
	return !setting->on_dat[0];
}

static bool apply(json_t *set, char *const command[], const struct setting *setting)
{
	const char *value = users_value(command, setting->name);

	if (!value || !strcmp(value, setting->value))
		return put_variable(set, setting->name, setting->value);
	if (stays_on_dat(setting, value))
		return true;
	if (dapl_cluster_key_path())
		return fail("%s=%s takes the job off DAT, where DAPL_KEY_FILE would not protect it",
			    setting->name, value);
	print_notice("%s=%s is kept, and takes the job off DAT", setting->name, value);
	return true;
}

static bool apply_all(json_t *set, char *const command[], const struct setting *list, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!apply(set, command, &list[i]))
			return false;
	return true;
}

/* The file that would run, with its links resolved. */
static bool find_program(const char *program, char target[PATH_MAX])
{
	const char *list = !program ? NULL : strchr(program, '/') ? "" : getenv("PATH");
	char path[PATH_MAX];

	while (list) {
		int length = (int)strcspn(list, ":");

		if (snprintf(path, sizeof(path), "%.*s%s%s", length, list, length ? "/" : "",
			     program) < PATH_MAX &&
		    access(path, X_OK) == 0 && realpath(path, target))
			return true;
		list = list[length] ? list + length + 1 : NULL;
	}
	return false;
}

static bool resolves_to(const char *program, const char *name)
{
	char path[PATH_MAX];

	return find_program(program, path) && !strcmp(basename(path), name);
}

static bool is_installed_beside(const char *program, const char *other)
{
	char path[PATH_MAX + NAME_MAX];

	if (!find_program(program, path))
		return false;
	stpcpy(basename(path), other);
	return access(path, X_OK) == 0;
}

/* Up to Open MPI 4, mpirun and mpiexec are links to orterun. */
static bool is_orterun(const char *program)
{
	return resolves_to(program, "orterun");
}

static bool is_open_mpi_5(const char *program)
{
	return resolves_to(program, "mpirun") && is_installed_beside(program, "prterun");
}

/* Its mpirun sets the variable if the user has not. */
static bool is_intel_mpi(const char *program)
{
	return getenv("I_MPI_ROOT") || is_installed_beside(program, "impi_info");
}

/* True for Open MPI 4's launcher if no option or batch system gives it other hosts. */
static bool starts_on_one_host(char *const command[])
{
	static const char *const options[] = {
		"H", "host", "hostfile", "machinefile", "default-hostfile", "rankfile", "rf", "app"
	};
	static const char *const variables[] = { "PBS_NODEFILE", "LSB_JOBID", "PE_HOSTFILE",
						 "FLUX_URI", "OMPI_MCA_orte_default_hostfile" };
	const char *slurm_hosts = getenv("SLURM_JOB_NUM_NODES");

	for (size_t i = 0; i < COUNT_OF(options); i++)
		if (has_option(command, options[i]))
			return false;
	for (size_t i = 0; i < COUNT_OF(variables); i++)
		if (users_value(command, variables[i]))
			return false;
	return is_orterun(*command) && (!slurm_hosts || !strcmp(slurm_hosts, "1"));
}

static bool choose_windows(json_t *set, char *const command[])
{
	const char *osc = users_value(command, MCA "osc");

	if (is_intel_mpi(*command) && !apply(set, command, &intel_windows))
		return false;
	if (osc && !allows(osc, "pt2pt"))
		return apply_all(set, command, windows_by_rdma, COUNT_OF(windows_by_rdma));
	if (!is_open_mpi_5(*command) &&
	    !apply_all(set, command, replies_without_waiting, COUNT_OF(replies_without_waiting)))
		return false;
	if (starts_on_one_host(command))
		return apply_all(set, command, windows_in_memory, COUNT_OF(windows_in_memory));
	return apply_all(set, command, windows_by_messages, COUNT_OF(windows_by_messages));
}

/* A list such as "^openib" prefers DAT, but on a host where that fails it would send in clear. */
static bool check_fallbacks(char *const command[])
{
	static const struct {
		const char *name, *fallback;
	} lists[] = { { MCA "btl", "tcp" }, { MCA "pml", "ucx" }, { MCA "osc", "ucx" } };

	for (size_t i = 0; dapl_cluster_key_path() && i < COUNT_OF(lists); i++) {
		const char *value = users_value(command, lists[i].name);

		if (value && allows(value, lists[i].fallback))
			return fail("%s=%s allows %s, which DAPL_KEY_FILE would not protect",
				    lists[i].name, value, lists[i].fallback);
	}
	return true;
}

static bool replace_provider_choices(json_t *set)
{
	for (size_t i = 0; i < COUNT_OF(provider_choices); i++) {
		const char *name = provider_choices[i], *value = getenv(name);

		if (value && strcmp(value, FABRIC_PROVIDER_NAME) != 0)
			print_notice("%s=%s is replaced by " FABRIC_PROVIDER_NAME, name, value);
		if (value && !put_variable(set, name, FABRIC_PROVIDER_NAME))
			return false;
	}
	return true;
}

static bool select_provider(json_t *set, const char *ia)
{
	char directory[PATH_MAX];

	put(set, "FI_PROVIDER", json_true());
	put(set, "FI_PROVIDER_PATH", json_true());
	if (ia)
		put(set, "FI_DAT_IA", json_true());
	return find_fabric_provider(directory) && replace_provider_choices(set) &&
	       select_fabric_provider(directory, ia);
}

static bool is_forwarded(const char *variable)
{
	for (size_t i = 0; i < COUNT_OF(forwarded_prefixes); i++)
		if (!strncmp(variable, forwarded_prefixes[i], strlen(forwarded_prefixes[i])))
			return strcspn(variable, "=") < strcspn(variable, "; ");
	return false;
}

/* The command that starts Open MPI 4's daemons, without what an outer exec has put in front. */
static const char *users_launch_agent(void)
{
	const char *agent = getenv(MCA "orte_launch_agent");

	if (!agent || strncmp(agent, AGENT_START, strlen(AGENT_START)) != 0)
		return agent ? agent : "orted";
	for (agent += strlen("env "); is_forwarded(agent); agent += strspn(agent, " "))
		agent += strcspn(agent, " ");
	return agent;
}

/*
 * Open MPI 4 passes on only its own variables. Each of its lists of others makes it refuse or
 * ignore the user's -x, --tune or mca_base_env_list. So ours go in front of the command that starts
 * its daemons, from which the ranks inherit them. A list is the last resort: for a value that a
 * shell would change, or if an option overrides that command.
 */
static bool forward_in_open_mpi_4(json_t *set, char *const command[], const char *users_agent)
{
	bool overridden =
		has_option(command, "launch-agent") || mca_option(command, "orte_launch_agent");
	size_t size = sizeof(AGENT_START) + strlen(users_agent);
	char *agent, *agent_end, *list, *list_end;
	bool ok;

	for (char **variable = environ; *variable; variable++)
		size += strlen(*variable) + 1;
	agent = allocate(size);
	agent_end = stpcpy(agent, AGENT_START);
	list_end = list = allocate(size);
	for (char **variable = environ; *variable; variable++) {
		if (!is_forwarded(*variable))
			continue;
		if (overridden || (*variable)[strspn(*variable, PLAIN_CHARACTERS)])
			list_end =
				stpcpy(mempcpy(list_end, *variable, strcspn(*variable, "=")), ";");
		else if (strcmp(*variable, PROVIDER_CHOICE) != 0)
			agent_end = stpcpy(stpcpy(agent_end, *variable), " ");
	}
	stpcpy(agent_end, users_agent);
	ok = put_variable(set, MCA "orte_launch_agent", agent);
	if (ok && list_end != list) {
		list_end[-1] = '\0';
		ok = put_in_front(set, MCA "mca_base_env_list_internal", list, ';');
	}
	free(agent);
	free(list);
	return ok;
}

/* Open MPI 5 has a list for this purpose. It would take the command of version 4 for its own. */
static bool forward_in_open_mpi_5(json_t *set, char *const command[], const char *users_agent)
{
	const struct setting defaults[] = {
		{ "PRTE_MCA_prte_launch_agent",
		  strcmp(users_agent, "orted") ? users_agent : "prted",
		  { NULL } },
		{ PMIX_LIST, "OMPI_*,OPAL_*", { NULL } },
	};

	return apply_all(set, command, defaults, COUNT_OF(defaults)) &&
	       put_in_front(set, PMIX_LIST, "FI_*,DAT_*,DAPL_*", ',');
}

bool set_mpi_variables(json_t *set, char *const command[], const char *ia)
{
	/* The other launchers pass the whole environment on to remote ranks. */
	return select_provider(set, ia) && apply_all(set, command, settings, COUNT_OF(settings)) &&
	       choose_windows(set, command) && check_fallbacks(command) &&
	       forward_in_open_mpi_5(set, command, users_launch_agent()) &&
	       forward_in_open_mpi_4(set, command, users_launch_agent());
}
