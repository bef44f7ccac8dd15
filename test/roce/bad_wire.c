/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Runs a command in a new network namespace, whose loopback is a bad wire for IPv4. It needs root,
 * which "unshare --map-root-user" can stand in for. The benchmark uses it too.
 *
 * Few kernels have netem, so a routing rule sends the packets to a TUN device, and a child process
 * writes them back. The device takes no segmented batches, so each packet is treated on its own.
 */
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define USAGE                                                                              \
	"usage: bad_wire [-l PERCENT] [-d MICROSECONDS] [-r MBIT] [-t] COMMAND...\n"       \
	"  -l  loses this share of the packets, duplicates as many and reorders as many\n" \
	"  -d  delays each packet\n"                                                       \
	"  -r  puts a queue of this rate before the wire\n"                                \
	"  -t  sends TCP over the wire too, and not only RoCE\n"

#define DEVICE "badwire"
#define MTU 1500
#define IP_AND_UDP_SIZE 28
#define BTH_SIZE 12
#define UD_SEND 0x64
#define CM_QKEY "\x80\x01\x00\x00"
#define MOST_OVERTAKERS 8
#define LONGEST_HOLD_NS 1000000
#define MOST_IN_FLIGHT 32768
#define NS_PER_S 1000000000

struct options {
	unsigned int percent, delay_us, mbit;
	bool tcp;
};

struct packet {
	uint64_t due_ns;
	ssize_t size;
	char bytes[MTU];
};

/* The packets on the wire, and one that is held back so that others overtake it. */
static struct packet line[MOST_IN_FLIGHT], held;
static unsigned int first, count, overtakers, seed = 1;

static uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

static bool happens(unsigned int percent)
{
	return (unsigned int)rand_r(&seed) % 100 < percent;
}

static void enqueue(const struct packet *packet)
{
	if (count < MOST_IN_FLIGHT)
		line[(first + count++) % MOST_IN_FLIGHT] = *packet;
}

static void release_held(void)
{
	enqueue(&held);
	held.size = 0;
}

/* Nothing repairs the loss of an application's datagram, so the tests could expect nothing. */
static bool is_datagram(const struct packet *packet)
{
	const char *bth = packet->bytes + IP_AND_UDP_SIZE;

	return bth[0] == UD_SEND && memcmp(bth + BTH_SIZE, CM_QKEY, sizeof(CM_QKEY) - 1) != 0;
}

static void admit(const struct packet *packet, unsigned int percent)
{
	if (is_datagram(packet))
		percent = 0;
	if (happens(percent))
		return;
	if (happens(percent))
		enqueue(packet);
	if (!held.size && happens(percent)) {
		held = *packet;
		overtakers = 1 + (unsigned int)rand_r(&seed) % MOST_OVERTAKERS;
		return;
	}
	enqueue(packet);
	if (held.size && !--overtakers)
		release_held();
}

static _Noreturn void relay(int tun, const struct options *options)
{
	struct pollfd input = { .fd = tun, .events = POLLIN };
	struct packet packet;

	for (;;) {
		uint64_t now = now_ns(), wait_ns = held.size ? LONGEST_HOLD_NS : NS_PER_S - 1;

		for (; count && line[first].due_ns <= now; count--) {
			if (write(tun, line[first].bytes, line[first].size) < 0)
				_exit(EXIT_FAILURE);
			first = count > 1 ? (first + 1) % MOST_IN_FLIGHT : 0;
		}
		if (count && line[first].due_ns - now < wait_ns)
			wait_ns = line[first].due_ns - now;
		if (!ppoll(&input, 1, &(struct timespec){ .tv_nsec = (long)wait_ns }, NULL) &&
		    held.size)
			release_held();
		packet.due_ns = now_ns() + options->delay_us * UINT64_C(1000);
		for (int i = 0; i < 64 && (packet.size = read(tun, packet.bytes, MTU)) > 0; i++)
			admit(&packet, options->percent);
	}
}

static bool route_to_device(const struct options *options)
{
	char script[1024];

	snprintf(
		script, sizeof(script),
		"set -e; ip link set lo mtu %d up; ip link set " DEVICE " txqueuelen 4096 up; "
		"ip route add default dev " DEVICE " table 100 src 127.0.0.1 congctl reno; "
		"ip rule add pref 20 lookup local; ip rule del pref 0; "
		"cd /proc/sys/net/ipv4/conf; echo 1 >all/route_localnet; echo 1 >all/accept_local; "
		"echo 0 >all/rp_filter; echo 0 >" DEVICE "/rp_filter; "
		"ip rule add pref 10 iif lo ipproto udp dport 4791 lookup 100; "
		"[ %d = 0 ] || ip rule add pref 11 iif lo ipproto tcp lookup 100; "
		"[ %u = 0 ] || tc qdisc add dev " DEVICE
		" root tbf rate %umbit burst 128k latency 20ms",
		MTU, options->tcp, options->mbit, options->mbit);
	/* NOLINTNEXTLINE(cert-env33-c): only numbers vary */
	return system(script) == 0;
}

static bool lay_wire(const struct options *options)
{
	struct ifreq request = { .ifr_name = DEVICE, .ifr_flags = IFF_TUN | IFF_NO_PI };
	int tun = open("/dev/net/tun", O_RDWR | O_CLOEXEC | O_NONBLOCK);
	pid_t child;

	if (tun < 0 || ioctl(tun, TUNSETIFF, &request) || !route_to_device(options))
		return false;
	child = fork();
	if (child == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		relay(tun, options);
	}
	close(tun);
	return child > 0;
}

int main(int argc, char **argv)
{
	struct options options = { 0 };
	int letter;

	while ((letter = getopt(argc, argv, "+l:d:r:t")) != -1 && letter != '?') {
		if (letter == 't')
			options.tcp = true;
		else if (letter == 'l')
			options.percent = (unsigned int)strtoul(optarg, NULL, 10);
		else if (letter == 'd')
			options.delay_us = (unsigned int)strtoul(optarg, NULL, 10);
		else
			options.mbit = (unsigned int)strtoul(optarg, NULL, 10);
	}
	if (letter == '?' || optind == argc) {
		fputs(USAGE, stderr);
		return EXIT_FAILURE;
	}
	if (unshare(CLONE_NEWNET)) {
		perror("bad_wire: cannot make a network namespace");
		return EXIT_FAILURE;
	}
	if (!lay_wire(&options)) {
		perror("bad_wire: cannot route through a TUN device");
		return EXIT_FAILURE;
	}
	/* For a command that would otherwise make a namespace of its own. */
	setenv("DAPL_TEST_OWN_NETWORK", "1", 1);
	execvp(argv[optind], argv + optind);
	perror(argv[optind]);
	return EXIT_FAILURE;
}
