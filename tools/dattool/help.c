/* SPDX-License-Identifier: BSD-2-Clause */
/* dattool's help texts. */
#include "tools/dattool/help.h"

#include <string.h>

#include "tools/lib/report.h"

const char general_help[] =
	"Usage: dattool [--json] COMMAND [ARGUMENT]...\n"
	"\n"
	"  list     the interface adapters (IAs) that open, and why the others do not\n"
	"  show     an IA's capabilities, limits, extensions and link state\n"
	"  route    the interface, RDMA port and IAs that reach a host\n"
	"  res      the IAs, endpoints, listeners and regions of running processes\n"
	"  stat     their counters and rates\n"
	"  env      the settings, and variables that are misspelt\n"
	"  config   edit or check dat.conf\n"
	"  key      write a new cluster key\n"
	"  doctor   find what is wrong, and say what to do\n"
	"  exec     run an MPI launcher, with its job on DAT\n"
	"\n"
	"  -j, --json     print JSON\n"
	"  -h, --help     print this, or after a command its own help\n"
	"  -V, --version  print the version\n"
	"\n"
	"The exit status is 0 for success, 1 for a failure or a fault found, 2 for bad usage.\n";

static const struct {
	const char *command, *text;
} helps[] = {
	{ "list", "Usage: dattool list [--all] [--json] [IA]\n"
		  "Shows the interface adapters that open, and sums up why the others do not.\n"
		  "\n"
		  "  IA      show every line of this name, with its cause if it does not open\n"
		  "  --all   show every line of dat.conf in that way; so does --json\n"
		  "\n"
		  "Example: dattool list ofa-v2-ib0\n" },
	{ "show",
	  "Usage: dattool show [--json] IA\n"
	  "Shows the line that serves an IA, the state of its port, and its capabilities and limits.\n"
	  "\n"
	  "Example: dattool show auto\n" },
	{ "route",
	  "Usage: dattool route [--json] HOST\n"
	  "Shows the interface, RDMA port and IAs that reach a name or address. It sends nothing there.\n"
	  "\n"
	  "Example: dattool route node2\n" },
	{ "res", "Usage: dattool res [--pid PID] [--json]\n"
		 "Shows the IAs, endpoints, listeners and regions of your running processes.\n"
		 "\n"
		 "  --pid PID   only this process\n" },
	{ "stat",
	  "Usage: dattool stat [--pid PID] [--watch] [--interval SECONDS] [--count N] [--json]\n"
	  "       dattool stat --prometheus [--pid PID]\n"
	  "Shows the counters of your running processes, and their rates.\n"
	  "\n"
	  "  --pid PID           only this process\n"
	  "  --watch             go on until interrupted\n"
	  "  --interval SECONDS  the time over which rates are taken (1)\n"
	  "  --count N           stop after this many intervals\n"
	  "  --prometheus        print the totals for a node exporter\n" },
	{ "env",
	  "Usage: dattool env [--json]\n"
	  "Shows every setting with its value, default and meaning, and points out variables\n"
	  "that are misspelt or out of range.\n" },
	{ "config",
	  "Usage: dattool config add NAME LIBRARY PARAMETERS [--fallback] [--threadsafe] [--file FILE]\n"
	  "       dattool config remove NAME [--line N] [--file FILE]\n"
	  "       dattool config check [--file FILE]\n"
	  "Adds a line to dat.conf, removes a name's lines, or shows the lines that are ignored.\n"
	  "\n"
	  "  LIBRARY       soft, verbs (rdma_cm), scm (socket CM), ucm (UD CM), or a provider's file\n"
	  "  PARAMETERS    an interface and 0, or an RDMA device and its port\n"
	  "  --fallback    add a line to try after the name's others\n"
	  "  --threadsafe  also serve programs that ask for thread safety\n"
	  "  --line N      remove only the entry at this line\n"
	  "  --file FILE   in place of the file that the registry reads\n"
	  "\n"
	  "Example: dattool config add fast verbs \"ib0 0\"\n" },
	{ "key",
	  "Usage: dattool key create FILE\n"
	  "Writes a new cluster key. Copy it to every host, and name it in DAPL_KEY_FILE.\n" },
	{ "doctor", "Usage: dattool doctor [--peer HOST [--qualifier N]] [--json] [IA]\n"
		    "Checks this host and the IA (auto), and gives a remedy for each fault.\n"
		    "\n"
		    "  --peer HOST     also exchange data with 'dapltest -T S' on that host\n"
		    "  --qualifier N   that server's qualifier (62000)\n"
		    "\n"
		    "Example: dattool doctor ofa-v2-ib0 --peer node2\n" },
	{ "exec", "Usage: dattool exec [-P IA] [--] COMMAND...\n"
		  "       dattool exec [-P IA] --print\n"
		  "Runs an MPI launcher with its job on DAT.\n"
		  "\n"
		  "  -P IA     the interface adapter (auto)\n"
		  "  --print   print the variables that do that, for a job script\n"
		  "\n"
		  "Example: dattool exec -- mpirun -n 4 ./program\n" },
};

const char *help_of(const char *command)
{
	for (size_t i = 0; i < COUNT_OF(helps); i++)
		if (!strcmp(command, helps[i].command))
			return helps[i].text;
	return NULL;
}
