/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What this machine can do at best between two processes: the floor under any software RDMA.
 *
 * Prints "name value unit" lines for the measurements named, or for all. Latencies are one-way.
 * After "--across NAMESPACE NEAR FAR", the UDP and AES ones run between this network namespace, at
 * the IPv4 address NEAR, and the one of that file, at FAR.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <isa-l/crc.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "dapl/util/base.h"

#ifdef HAVE_OPENSSL
#include <openssl/evp.h>
#endif

enum { MIB = 1 << 20, CHUNK = 32 << 10, SLOTS = 8 };

struct line {
	_Alignas(128) atomic_ulong value;
};

static struct {
	struct line word[2], arrived[2];
	_Alignas(4096) char ring[SLOTS][CHUNK];
	char window[MIB];
} * shared;

static int me, sock;
static pid_t peer;
static char *buffer;
static volatile uint64_t inbox;
static char **wanted;

static void check(int ok, const char *what)
{
	if (!ok) {
		perror(what);
		exit(1);
	}
}

static void publish(uint64_t n)
{
	atomic_store_explicit(&shared->word[me].value, n, memory_order_release);
}

static void await(uint64_t n)
{
	while (atomic_load_explicit(&shared->word[!me].value, memory_order_acquire) < n)
		dapl_cpu_relax();
}

static void barrier(void)
{
	uint64_t n = ++shared->arrived[me].value;
	while (shared->arrived[!me].value < n)
		sched_yield();
}

static void cross_copy(int push, void *address, size_t size)
{
	struct iovec v = { address, size };
	ssize_t n = (push ? process_vm_writev : process_vm_readv)(peer, &v, 1, &v, 1, 0);
	check(n == (ssize_t)size, "process_vm");
}

static void cache_line(uint64_t i)
{
	if (me)
		await(i);
	publish(i);
	if (!me)
		await(i);
}

static void cross_write(uint64_t i)
{
	struct iovec from = { &i, 8 }, to = { (void *)&inbox, 8 };
	while (me && inbox != i)
		;
	check(process_vm_writev(peer, &from, 1, &to, 1, 0) == 8, "process_vm_writev");
	while (!me && inbox != i)
		;
}

static void tcp_poll(uint64_t i)
{
	while (me && recv(sock, &i, 8, MSG_DONTWAIT) < 0)
		;
	send(sock, &i, 8, 0);
	while (!me && recv(sock, &i, 8, MSG_DONTWAIT) < 0)
		;
}

static void *place_arrivals(void *unused)
{
	uint64_t i;
	while (recv(sock, &i, 8, MSG_WAITALL) == 8)
		inbox = i;
	return unused;
}

/* The application spins on memory while a sleeping thread places what arrives. */
static void tcp_thread(uint64_t i)
{
	while (me && inbox != i)
		;
	send(sock, &i, 8, 0);
	while (!me && inbox != i)
		;
}

static void mapped_copy(uint64_t i)
{
	if (!me)
		memcpy(shared->window, buffer, MIB);
	__asm__ volatile("" : : "r"(i) : "memory");
}

static void cross_one_core(uint64_t i)
{
	if (!me && i)
		cross_copy(1, buffer, MIB);
}

static void cross_two_cores(uint64_t i)
{
	cross_copy(!me, buffer + me * MIB / 2, MIB / 2);
	publish(i);
	await(i);
}

static void ring_two_copies(uint64_t i)
{
	for (uint64_t k = 0; k < MIB / CHUNK; k++) {
		uint64_t n = (i - 1) * (MIB / CHUNK) + k;
		if (me) {
			await(n + 1);
			memcpy(buffer + k * CHUNK, shared->ring[n % SLOTS], CHUNK);
		} else {
			await(n < SLOTS ? 0 : n - SLOTS + 1);
			memcpy(shared->ring[n % SLOTS], buffer + k * CHUNK, CHUNK);
		}
		publish(n + 1);
	}
}

static void tcp_stream(uint64_t i)
{
	ssize_t n = me ? recv(sock, buffer, MIB, MSG_WAITALL) : send(sock, buffer, MIB, 0);
	check(i && n == MIB, "tcp");
}

/*
 * UDP as RoCE v2 has to use it: unconnected sockets, and in each packet a header and a CRC-32 that
 * both sides compute. Nothing here would survive a lost packet.
 */
enum { UDP_HEADER = 12, UDP_CRC = 4, UDP_BATCH = 65507, UDP_MOST_WINDOW = 512 << 10 };

static struct {
	int fd;
	struct sockaddr_in peer;
	size_t mtu, window;
	uint64_t moved, acknowledged; /* bytes of the stream */
	_Alignas(64) unsigned char batch[1 << 16];
} udp;

static uint32_t crc_of(const unsigned char *packet, size_t length)
{
	return crc32_gzip_refl(0, packet, UDP_HEADER + length);
}

/* In packets of the MTU, with one call. */
static void udp_send(const char *data, size_t size)
{
	unsigned char *at = udp.batch;

	for (size_t length; size; size -= length, data += length) {
		length = dapl_min(size, udp.mtu);
		memcpy(at + UDP_HEADER, data, length);
		memcpy(at + UDP_HEADER + length, &(uint32_t){ crc_of(at, length) }, UDP_CRC);
		at += UDP_HEADER + length + UDP_CRC;
	}
	check(sendto(udp.fd, udp.batch, at - udp.batch, 0, (void *)&udp.peer, sizeof udp.peer) > 0,
	      "sendto");
}

/* Waits for one datagram, which may hold many packets, and returns the size of their data. */
static size_t udp_receive(char *data)
{
	size_t placed = 0, length;
	ssize_t size;

	while ((size = recv(udp.fd, udp.batch, sizeof udp.batch, MSG_DONTWAIT)) < 0)
		;
	for (unsigned char *at = udp.batch; at < udp.batch + size; placed += length) {
		length = dapl_min(udp.batch + size - at - UDP_HEADER - UDP_CRC, udp.mtu);
		check(!memcmp(at + UDP_HEADER + length, &(uint32_t){ crc_of(at, length) }, UDP_CRC),
		      "CRC");
		memcpy(data + placed, at + UDP_HEADER, length);
		at += UDP_HEADER + length + UDP_CRC;
	}
	return placed;
}

static void udp_poll(uint64_t i)
{
	if (me)
		udp_receive((char *)&i);
	udp_send((char *)&i, 8);
	if (!me)
		udp_receive((char *)&i);
}

static void udp_stream(uint64_t i)
{
	size_t most = UDP_BATCH / (UDP_HEADER + udp.mtu + UDP_CRC) * udp.mtu;

	while (me && udp.moved < i * MIB) {
		udp.moved += udp_receive(buffer + udp.moved % MIB);
		udp_send((char *)&udp.moved, 8);
	}
	while (!me && udp.moved < i * MIB) {
		size_t size = dapl_min(most, i * MIB - udp.moved);

		while (udp.moved + size - udp.acknowledged > udp.window)
			udp_receive((char *)&udp.acknowledged);
		udp_send(buffer + udp.moved % MIB, size);
		udp.moved += size;
	}
}

static int udp_option(int fd, int level, int name, int value)
{
	socklen_t size = sizeof value;

	check((!value || !setsockopt(fd, level, name, &value, size)) &&
		      !getsockopt(fd, level, name, &value, &size),
	      "a UDP socket option");
	return value;
}

static void open_udp(const char *near, const char *far)
{
	struct sockaddr_in at = { .sin_family = AF_INET };
	socklen_t size = sizeof at;
	int route;

	udp.fd = socket(AF_INET, SOCK_DGRAM, 0);
	check(inet_pton(AF_INET, me ? far : near, &at.sin_addr) == 1 &&
		      !bind(udp.fd, (void *)&at, size) && !getsockname(udp.fd, (void *)&at, &size),
	      me ? far : near);
	check(send(sock, &at, size, 0) > 0 && recv(sock, &udp.peer, size, MSG_WAITALL) > 0, "tcp");
	route = socket(AF_INET, SOCK_DGRAM, 0);
	check(!connect(route, (void *)&udp.peer, size), "route");
	udp.mtu = udp_option(route, IPPROTO_IP, IP_MTU, 0) > 4200 ? 4096 : 1024;
	udp.window =
		dapl_min(udp_option(udp.fd, SOL_SOCKET, SO_RCVBUF, 4 * MIB) / 4, UDP_MOST_WINDOW);
	udp_option(udp.fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
	udp_option(udp.fd, SOL_UDP, UDP_GRO, 1);
}

#ifdef HAVE_OPENSSL
/* The cipher of TLS over a bare socket, in records of its size, with no copy but the kernel's. */
enum { AES_RECORD = 16 << 10, AES_TAG = 16, AES_RECORDS_PER_CALL = 8 };

static struct {
	int fd;
	EVP_CIPHER_CTX *cipher;
	uint64_t nonce[2];
	_Alignas(64) unsigned char batch[AES_RECORDS_PER_CALL][AES_RECORD + AES_TAG];
} aes;

/* The first process encrypts the data, and the second decrypts and checks the record. */
static void aes_convert(unsigned char *data, unsigned char *record)
{
	unsigned char *tag = record + AES_RECORD;
	int size;

	aes.nonce[0]++;
	check(EVP_CipherInit_ex(aes.cipher, NULL, NULL, NULL, (unsigned char *)aes.nonce, !me) &&
		      EVP_CipherUpdate(aes.cipher, me ? data : record, &size, me ? record : data,
				       AES_RECORD) &&
		      (!me ||
		       EVP_CIPHER_CTX_ctrl(aes.cipher, EVP_CTRL_AEAD_SET_TAG, AES_TAG, tag)) &&
		      EVP_CipherFinal_ex(aes.cipher, tag, &size) &&
		      (me || EVP_CIPHER_CTX_ctrl(aes.cipher, EVP_CTRL_AEAD_GET_TAG, AES_TAG, tag)),
	      "AES-GCM");
}

static void aes_stream(uint64_t i DAPL_UNUSED)
{
	for (unsigned char *data = (unsigned char *)buffer; data < (unsigned char *)buffer + MIB;) {
		for (size_t got = 0; me && got < sizeof aes.batch;) {
			ssize_t size = recv(aes.fd, (char *)aes.batch + got, sizeof aes.batch - got,
					    MSG_DONTWAIT);

			check(size != 0, "tcp");
			got += size > 0 ? (size_t)size : 0;
		}
		for (int k = 0; k < AES_RECORDS_PER_CALL; k++, data += AES_RECORD)
			aes_convert(data, aes.batch[k]);
		check(me || send(aes.fd, aes.batch, sizeof aes.batch, 0) == sizeof aes.batch,
		      "tcp");
	}
}

static void open_aes(const char *near)
{
	static const unsigned char key[16];
	struct sockaddr_in at = { .sin_family = AF_INET };
	socklen_t size = sizeof at;
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	if (me)
		check(recv(sock, &at, size, MSG_WAITALL) > 0 && !connect(fd, (void *)&at, size),
		      near);
	else
		check(inet_pton(AF_INET, near, &at.sin_addr) == 1 && !bind(fd, (void *)&at, size) &&
			      !listen(fd, 1) && !getsockname(fd, (void *)&at, &size) &&
			      send(sock, &at, size, 0) > 0,
		      near);
	aes.fd = me ? fd : accept(fd, NULL, NULL);
	setsockopt(aes.fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	aes.cipher = EVP_CIPHER_CTX_new();
	check(aes.cipher && EVP_CipherInit_ex(aes.cipher, EVP_aes_128_gcm(), NULL, key, NULL, !me),
	      "AES-GCM");
}
#endif

static bool is_wanted(const char *name)
{
	for (char **each = wanted; *each; each++)
		if (!strcmp(*each, name))
			return true;
	return !*wanted;
}

static void measure(const char *name, void (*step)(uint64_t), uint64_t steps, int is_latency)
{
	if (!is_wanted(name))
		return;
	barrier();
	publish(0);
	inbox = 0;
	barrier();
	uint64_t start = dapl_now_ns();
	for (uint64_t i = 1; i <= steps; i++)
		step(i);
	barrier();
	double each = (double)(dapl_now_ns() - start) / 1e9 / (double)steps;
	if (!me)
		printf("%-18s %9.3f %s\n", name, is_latency ? each / 2 * 1e6 : MIB / each / 1e9,
		       is_latency ? "us" : "GB/s");
}

static void fork_and_connect(void)
{
	struct sockaddr_in at = { .sin_family = AF_INET,
				  .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t size = sizeof at;
	int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
	check(!bind(listener, (void *)&at, size) && !listen(listener, 1), "listen");
	getsockname(listener, (void *)&at, &size);
	peer = fork();
	check(peer >= 0, "fork");
	me = peer == 0;
	if (me) {
		peer = getppid();
		sock = socket(AF_INET, SOCK_STREAM, 0);
		check(!connect(sock, (void *)&at, size), "connect");
	} else {
		sock = accept(listener, NULL, NULL);
	}
	setsockopt(sock, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

int main(int argc, char **argv)
{
	bool across = argc > 4 && !strcmp(argv[1], "--across");
	const char *near = across ? argv[3] : "127.0.0.1", *far = across ? argv[4] : "127.0.0.1";

	wanted = argv + (across ? 5 : argc > 0);
	setvbuf(stdout, NULL, _IOLBF, 0);
	shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	buffer = aligned_alloc(4096, MIB);
	check(shared != MAP_FAILED && buffer, "memory");
	fork_and_connect();
	memset(buffer, 1, MIB);
	cpu_set_t cpu;
	CPU_ZERO(&cpu);
	CPU_SET(me, &cpu);
	check(!sched_setaffinity(0, sizeof cpu, &cpu), "needs CPUs 0 and 1");

	measure("cache_line", cache_line, 1000000, 1);
	measure("cross_write", cross_write, 100000, 1);
	measure("tcp_poll", tcp_poll, 20000, 1);
	measure("mapped_copy", mapped_copy, 4000, 0);
	measure("cross_one_core", cross_one_core, 2000, 0);
	measure("cross_two_cores", cross_two_cores, 2000, 0);
	measure("ring_two_copies", ring_two_copies, 2000, 0);
	measure("tcp_stream", tcp_stream, 1000, 0);

	if (me && across)
		check(!setns(open(argv[2], O_RDONLY), CLONE_NEWNET), argv[2]);
#ifdef HAVE_OPENSSL
	if (is_wanted("aes_stream")) {
		open_aes(near);
		measure("aes_stream", aes_stream, 600, 0);
	}
#endif
	if (is_wanted("udp_poll") || is_wanted("udp_stream")) {
		open_udp(near, far);
		measure("udp_poll", udp_poll, 40000, 1);
		udp_option(udp.fd, SOL_UDP, UDP_SEGMENT, UDP_HEADER + (int)udp.mtu + UDP_CRC);
		measure("udp_stream", udp_stream, 600, 0);
	}

	pthread_t thread;
	pthread_create(&thread, NULL, place_arrivals, NULL);
	measure("tcp_thread", tcp_thread, 500, 1);
	if (!me)
		wait(NULL);
	return 0;
}
