/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_getinfo, and the objects that move no data. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libfabric/settings.h"
#include "test/libfabric/station.h"

TEST_GROUP("objects", "");

static int try_hints(struct fi_info *hints, const char *source)
{
	struct fi_info *info = NULL;
	int result = fi_getinfo(API_VERSION, source, NULL, FI_SOURCE, hints, &info);

	fi_freeinfo(info);
	fi_freeinfo(hints);
	return result;
}

TEST_EACH(what_it_cannot_do_is_refused, 13)
{
	struct fi_info *hints = hints_create(FI_TAGGED | FI_RMA);

	expect_zero(try_hints(fi_dupinfo(hints), NULL));
	hints->caps |= (uint64_t[13]){ FI_HMEM, FI_TRIGGER, FI_FENCE, FI_COLLECTIVE }[variant];
	if (variant == 4)
		hints->ep_attr->type = FI_EP_MSG;
	else if (variant == 5)
		hints->domain_attr->mr_cnt = SIZE_MAX;
	else if (variant == 6)
		hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR;
	else if (variant == 7)
		hints->tx_attr->msg_order = FI_ORDER_WAR;
	else if (variant == 8)
		hints->tx_attr->msg_order = FI_ORDER_SAW;
	else if (variant == 9)
		hints->domain_attr->cq_data_size = 8;
	else if (variant == 10)
		hints->addr_format = FI_SOCKADDR_IN;
	else if (variant == 12)
		hints->domain_attr->max_err_data = 1;
	expect_equal(try_hints(hints, variant == 11 ? "192.0.2.99" : NULL), -FI_ENODATA);
}

TEST(only_what_is_asked_for_is_given)
{
	struct fi_info *hints = hints_create(FI_TAGGED), *info;

	hints->domain_attr->mr_mode = 0;
	expect_zero(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
	expect(!info->next && !info->mode && !info->domain_attr->mr_mode);
	expect_equal(info->caps & (FI_MSG | FI_TAGGED | FI_RMA | FI_DIRECTED_RECV), FI_TAGGED);
	expect(!strcmp(info->domain_attr->name, test_ia_name()));
	expect_equal(info->domain_attr->threading, FI_THREAD_SAFE);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

static int count_domains(const struct fi_info *list, const char *name)
{
	int count = 0;

	for (; list; list = list->next)
		count += !name || !strcmp(list->domain_attr->name, name);
	return count;
}

/* dat.conf has many names that do not open here, and none of them is worth a line on stderr. */
TEST(a_caller_who_asks_for_nothing_sees_every_ia)
{
	struct fi_info *hints = hints_create(0), *list;
	int former_stderr = dup(STDERR_FILENO);
	FILE *log = tmpfile();

	unsetenv("FI_DAT_IA");
	expect(log && dup2(fileno(log), STDERR_FILENO) >= 0);
	expect_zero(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &list));
	expect(dup2(former_stderr, STDERR_FILENO) >= 0 && !lseek(fileno(log), 0, SEEK_END));
	close(former_stderr);
	fclose(log);
	expect(!strcmp(list->domain_attr->name, "auto") && count_domains(list, "auto") == 1);
	expect(count_domains(list, "soft-lo") == 1);
	fi_freeinfo(list);

	hints->caps = FI_MSG;
	expect_zero(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &list));
	expect(count_domains(list, NULL) == 1 && count_domains(list, "auto") == 1);
	fi_freeinfo(list);
	hints->domain_attr->name = strdup("soft-lo");
	expect_zero(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &list));
	expect(count_domains(list, NULL) == 1 && count_domains(list, "soft-lo") == 1);
	fi_freeinfo(list);
	fi_freeinfo(hints);
}

/* fabtests pass a host and a port even when they exchange names by other means. */
STATION_TEST(a_host_and_a_port_give_no_usable_address)
{
	struct station *station = station_open();
	struct fi_info *hints = hints_create(FI_MSG), *info;

	expect_zero(fi_getinfo(API_VERSION, "127.0.0.1", "4000", 0, hints, &info));
	expect(info->src_addrlen && info->dest_addrlen == info->src_addrlen);
	expect_zero(fi_av_insert(station->av, info->dest_addr, 1, NULL, 0, NULL));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

TEST(atomics_and_automatic_progress_are_offered_on_every_ia)
{
	struct fi_info *hints = hints_create(FI_ATOMIC | FI_RMA_EVENT);

	hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
	expect_zero(try_hints(hints, NULL));
}

STATION_TEST(objects_in_use_do_not_close)
{
	struct station *station = station_open_with((struct options){ .counted = FI_SEND });
	struct fid *used[] = { &station->cq->fid, &station->av->fid, &station->counter->fid,
			       &station->domain->fid, &station->fabric->fid };

	for (int i = 0; i < COUNT_OF(used); i++)
		expect_equal(fi_close(used[i]), -FI_EBUSY);
}

STATION_TEST(an_endpoint_has_to_be_set_up)
{
	struct station *station = station_open();
	fi_addr_t self = station_insert(station, &station->name);
	struct fid_ep *ep;

	expect_zero(fi_endpoint(station->domain, station->info, &ep, NULL));
	expect_equal(fi_enable(ep), -FI_ENOAV);
	expect_zero(fi_ep_bind(ep, &station->av->fid, 0));
	expect_equal(fi_enable(ep), -FI_ENOCQ);
	expect_equal(fi_inject(ep, "", 1, self), -FI_EOPBADSTATE);
	expect_equal(fi_recv(ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), -FI_EOPBADSTATE);
	expect_zero(fi_close(&ep->fid));
}

STATION_TEST(a_counter_may_be_bound_to_an_enabled_endpoint)
{
	struct station *a, *b;

	stations_pair(&a, &b);
	expect_zero(fi_cntr_open(a->domain, &(struct fi_cntr_attr){ 0 }, &a->counter, NULL));
	expect_equal(fi_ep_bind(a->ep, &a->counter->fid, FI_REMOTE_WRITE), -FI_EBADFLAGS);
	expect_zero(fi_ep_bind(a->ep, &a->counter->fid, FI_SEND));
	flush_messages(a, b);
	expect_equal(fi_cntr_read(a->counter), 1);
}

TEST(sizes_take_units)
{
	static const char *const wrong[] = { "K", "-1", "4X", "4KK", "1.5M", "99999999999G", " 4" };
	size_t size = 7;

	for (int i = 0; i < COUNT_OF(wrong); i++)
		expect(!datfi_parse_size(wrong[i], &size) && size == 7);
	expect(datfi_parse_size("100", &size) && size == 100);
	expect(datfi_parse_size("4k", &size) && size == 4 * KIB);
	expect(datfi_parse_size("64MiB", &size) && size == 64 * MIB);
	expect(datfi_parse_size("1GB", &size) && size == KIB * MIB);
}

STATION_TEST(bad_arguments_are_refused)
{
	struct iovec iov[5] = { 0 };
	struct station *a, *b;
	uint8_t *data;

	stations_pair(&a, &b);
	flush_messages(a, b);
	data = memory_create(a->info->tx_attr->inject_size + 1);
	expect_equal(fi_send(a->ep, data, 1, NULL, 1, NULL), -FI_EINVAL);
	expect_equal(fi_send(a->ep, data, 1, NULL, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
	expect_equal(fi_recv(a->ep, data, 1, NULL, 77, NULL), -FI_EINVAL);
	expect_equal(fi_inject(a->ep, data, a->info->tx_attr->inject_size + 1, 0), -FI_EMSGSIZE);
	expect_equal(fi_sendv(a->ep, iov, NULL, 5, 0, NULL), -FI_EINVAL);
	expect_equal(fi_recvv(a->ep, iov, NULL, 5, 0, NULL), -FI_EINVAL);
	expect_equal(fi_readv(a->ep, iov, NULL, 5, 0, 0, 0, NULL), -FI_EINVAL);
	expect_equal(fi_tsendmsg(a->ep, &(struct fi_msg_tagged){ 0 }, FI_FENCE), -FI_EBADFLAGS);
	expect_equal(fi_trecvmsg(a->ep, &(struct fi_msg_tagged){ 0 }, FI_DISCARD), -FI_EBADFLAGS);
	expect_equal(fi_trecvmsg(a->ep, &(struct fi_msg_tagged){ 0 }, FI_CLAIM), -FI_EINVAL);
	expect_equal(fi_atomic(a->ep, data, 1, NULL, 0, 0, 0, FI_UINT8, FI_SUM, NULL),
		     -FI_EOPNOTSUPP);
	expect_no_entry(a);
}

STATION_TEST(an_address_vector_gives_out_the_lowest_free_index)
{
	struct station *a, *b, *c = station_open();
	struct name name = { 0 };
	size_t size = sizeof(name);
	fi_addr_t address = 0;
	int error = 0;

	stations_pair(&a, &b);
	flush_messages(a, b);
	expect_zero(fi_av_insert(a->av, &name, 1, &address, FI_SYNC_ERR, &error));
	expect(address == FI_ADDR_NOTAVAIL && error == FI_EADDRNOTAVAIL);
	for (fi_addr_t i = 1; i < 40; i++)
		expect_equal(station_insert(a, &b->name), i);
	expect_zero(fi_av_remove(a->av, &(fi_addr_t){ 0 }, 1, 0));
	expect_equal(fi_inject(a->ep, "", 1, 0), -FI_EINVAL);
	expect_zero(station_insert(a, &c->name));
	expect_zero(fi_av_lookup(a->av, 0, &name, &size));
	expect(!memcmp(&name, &c->name, sizeof(name)));
	flush_messages(a, c);
}

STATION_TEST(registration_checks_its_memory)
{
	struct station *station = station_open();
	void *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	const uint64_t access = FI_REMOTE_READ | FI_REMOTE_WRITE;
	struct fid_mr *mr;

	expect_zero(fi_mr_reg(station->domain, page, 1, access, 0, 0, 0, &mr, NULL));
	expect_zero(fi_close(&mr->fid));
	expect_zero(fi_mr_reg(station->domain, NULL, 0, access, 0, 0, 0, &mr, NULL));
	expect_zero(fi_close(&mr->fid));
	expect_equal(fi_mr_reg(station->domain, (void *)8, 1, access, 0, 0, 0, &mr, NULL),
		     -FI_EINVAL);
}

STATION_TEST(an_event_queue_returns_what_was_written)
{
	struct fi_eq_attr attr = { .flags = FI_WRITE, .wait_obj = FI_WAIT_FD };
	struct fi_eq_entry entry = { .data = 7 }, copy;
	struct fid_eq *eq;
	uint32_t event;

	expect_zero(fi_eq_open(station_open()->fabric, &attr, &eq, NULL));
	expect_equal(fi_eq_sread(eq, &event, &copy, sizeof(copy), 1, 0), -FI_EAGAIN);
	expect_equal(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof(entry), 0), sizeof(entry));
	expect_equal(fi_eq_read(eq, &event, &copy, 1, 0), -FI_ETOOSMALL);
	expect_equal(fi_eq_sread(eq, &event, &copy, sizeof(copy), -1, 0), sizeof(copy));
	expect(event == FI_NOTIFY && copy.data == 7);
	expect_zero(fi_close(&eq->fid));
}
